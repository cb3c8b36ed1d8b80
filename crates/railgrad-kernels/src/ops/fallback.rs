//! Element-wise loops whose vector code is right for ordinary elements only.

/// As `map!`, for a body of the form `fast; if ordinary; else slow`, whose `slow` would keep the
/// loop from vectorising. A run is computed as if all of it were ordinary, and is then mended.
macro_rules! map_with_fallback {
    ($map:expr, $isa:ident, |$($x:ident: $type:ty),+|
        $fast:expr; if $ordinary:expr; else $slow:expr
    ) => {{
        let map = $map;
        let body = move |run: &$crate::strided::Run, out: *mut _| {
            let ([$($x,)+ ..], len) = (run.inputs, run.len);
            // SAFETY: a run has `len` elements of each of the named types, apart from its output.
            let ($($x,)+) = unsafe { ($(std::slice::from_raw_parts($x.cast::<$type>(), len),)+) };
            // SAFETY: it has room for `len` results, and the loops below stay under that.
            let write = move |i, result| unsafe { $crate::strided::write_at(out, i, result) };
            $crate::vectorize!($isa => {
                let ($($x,)+) = ($(&$x[..len],)+);
                let mut all_ordinary = true;
                for i in 0..len {
                    let ($($x,)+) = ($($x[i],)+);
                    all_ordinary &= $ordinary;
                    write(i, $fast);
                }
                for i in 0..if all_ordinary { 0 } else { len } {
                    let ($($x,)+) = ($($x[i],)+);
                    if !$ordinary {
                        write(i, $slow);
                    }
                }
            })
        };
        // SAFETY: the first loop reads these types, and writes every result.
        unsafe { map.run_as([$(<$type as $crate::element::Element>::DTYPE),+], body) }
    }};
}

pub(super) use map_with_fallback;
