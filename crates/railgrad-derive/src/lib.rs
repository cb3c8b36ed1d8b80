//! `#[derive(Module)]` for [railgrad](https://docs.rs/railgrad), which re-exports it.

use proc_macro2::TokenStream;
use quote::{quote, quote_spanned};
use syn::ext::IdentExt;
use syn::spanned::Spanned;
use syn::{Data, DeriveInput, Error, Field, Member, Result, parse_macro_input, parse_quote};

/// Implements `Module` for a struct by visiting each field under its name.
///
/// Every field must be a `Module` itself, so that no weight goes untrained or unsaved by accident.
/// Mark any other field `#[module(skip)]`.
#[proc_macro_derive(Module, attributes(module))]
pub fn derive_module(input: proc_macro::TokenStream) -> proc_macro::TokenStream {
    expand(parse_macro_input!(input)).unwrap_or_else(Error::into_compile_error).into()
}

fn expand(mut input: DeriveInput) -> Result<TokenStream> {
    let Data::Struct(data) = &input.data else {
        return Err(Error::new(input.ident.span(), "`Module` can only be derived for a struct"));
    };
    let is_generic = input.generics.type_params().next().is_some();
    let mut visits = Vec::new();
    for (field, member) in data.fields.iter().zip(data.fields.members()) {
        if is_skipped(field)? {
            continue;
        }
        let name = match &member {
            Member::Named(name) => name.unraw().to_string(),
            Member::Unnamed(position) => position.index.to_string(),
        };
        let ty = &field.ty;
        visits.push(quote_spanned!(ty.span()=> visitor.child(#name, &self.#member);));
        if is_generic {
            let bound = parse_quote!(#ty: ::railgrad::nn::Module);
            input.generics.make_where_clause().predicates.push(bound);
        }
    }
    let name = &input.ident;
    let (generics, arguments, bounds) = input.generics.split_for_impl();
    Ok(quote! {
        #[automatically_derived]
        impl #generics ::railgrad::nn::Module for #name #arguments #bounds {
            fn visit(&self, visitor: &mut ::railgrad::nn::Visitor<'_>) {
                #(#visits)*
            }
        }
    })
}

fn is_skipped(field: &Field) -> Result<bool> {
    let mut skipped = false;
    for attribute in field.attrs.iter().filter(|attribute| attribute.path().is_ident("module")) {
        attribute.parse_nested_meta(|option| {
            skipped = option.path.is_ident("skip");
            if skipped { Ok(()) } else { Err(option.error("the only option is `skip`")) }
        })?;
    }
    Ok(skipped)
}
