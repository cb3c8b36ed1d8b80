//! Puts railgrad's `span!` at the top of its ops, so that none has to mention it.

use proc_macro2::TokenStream;
use quote::{ToTokens, quote};
use syn::{Block, FnArg, ImplItem, Item, Pat, Signature, Visibility, parse_quote};

pub fn expand(mut item: Item) -> TokenStream {
    match &mut item {
        Item::Fn(function) => open_span(&function.sig, &mut function.block),
        Item::Impl(block) => {
            for item in &mut block.items {
                if let ImplItem::Fn(method) = item
                    && matches!(method.vis, Visibility::Public(_))
                {
                    open_span(&method.sig, &mut method.block);
                }
            }
        }
        _ => return quote!(compile_error!("`ops` takes a function or an `impl`");),
    }
    item.into_token_stream()
}

fn open_span(signature: &Signature, body: &mut Block) {
    let (mut opening, mut inputs) = (Vec::new(), Vec::new());
    for input in &signature.inputs {
        match input {
            FnArg::Receiver(receiver) => inputs.push(receiver.self_token.to_token_stream()),
            FnArg::Typed(input) => {
                let Pat::Ident(pattern) = &*input.pat else { continue };
                let (name, kind) = (&pattern.ident, input.ty.to_token_stream().to_string());
                if kind == "impl Operand" {
                    // That is an operand too, and one whose shape can be seen.
                    opening.push(parse_quote!(let #name = crate::args::arg(#name);));
                } else if kind.ends_with("impl Weight") {
                    inputs.push(quote!(#name.any()));
                    continue;
                } else if !kind.contains("Tensor") || kind.starts_with("impl") {
                    continue;
                }
                inputs.push(name.to_token_stream());
            }
        }
    }
    let name = signature.ident.to_string();
    let name = name.trim_start_matches("try_").trim_end_matches("_with");
    opening.push(parse_quote!(crate::trace::span!(#name #(, #inputs)*);));
    body.stmts.splice(0..0, opening);
}
