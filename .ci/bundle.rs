//! Carries the test program `$PROGRAM`, and the C runtime from the folder `$LIBRARIES`, in one
//! static executable for an emulator that has no files. That spares building the tests again.

use std::fs::{self, Permissions};
use std::os::unix::{fs::PermissionsExt, process::CommandExt};
use std::process::Command;

macro_rules! library {
    ($name:literal) => {
        ($name, include_bytes!(concat!(env!("LIBRARIES"), "/", $name)))
    };
}

const FILES: [(&str, &[u8]); 5] = [
    library!("ld-linux-x86-64.so.2"),
    library!("libc.so.6"),
    library!("libm.so.6"),
    library!("libgcc_s.so.1"),
    ("tests", include_bytes!(env!("PROGRAM"))),
];

fn main() -> std::io::Result<()> {
    for (name, bytes) in FILES {
        fs::write(name, bytes)?;
        fs::set_permissions(name, Permissions::from_mode(0o755))?;
    }
    Err(Command::new("./ld-linux-x86-64.so.2")
        .args(["--library-path", ".", "./tests"])
        .args(std::env::args_os().skip(1))
        .env("RAILGRAD_SIMD", "avx512")
        .exec())
}
