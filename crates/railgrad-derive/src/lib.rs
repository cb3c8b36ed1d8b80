//! `#[derive(Module)]` for [railgrad](https://docs.rs/railgrad), which re-exports it.

#[cfg(feature = "tracing")]
mod trace;

use proc_macro2::TokenStream;
use quote::quote;
use syn::ext::IdentExt;
use syn::{
    Data, DeriveInput, Error, Field, LitStr, Member, Result, parse_macro_input, parse_quote,
};

/// Implements `Module` for a struct by visiting each field under its name.
///
/// Every field must be a `Module` itself, so that no weight goes untrained or unsaved by accident.
///
/// | attribute | the field is |
/// |---|---|
/// | `#[module(skip)]` | not visited, and need not be a module |
/// | `#[module(rename = "name")]` | visited under that name, which may hold dots |
/// | `#[module(flatten)]` | visited under the struct's own name |
#[proc_macro_derive(Module, attributes(module))]
pub fn derive_module(input: proc_macro::TokenStream) -> proc_macro::TokenStream {
    expand(parse_macro_input!(input)).unwrap_or_else(Error::into_compile_error).into()
}

/// Opens a span in a public function, or in each of an `impl`. It works inside railgrad only.
#[cfg(feature = "tracing")]
#[doc(hidden)]
#[proc_macro_attribute]
pub fn ops(_: proc_macro::TokenStream, item: proc_macro::TokenStream) -> proc_macro::TokenStream {
    trace::expand(parse_macro_input!(item)).into()
}

fn expand(mut input: DeriveInput) -> Result<TokenStream> {
    let Data::Struct(data) = &input.data else {
        return Err(Error::new(input.ident.span(), "`Module` can only be derived for a struct"));
    };
    let is_generic = input.generics.type_params().next().is_some();
    let mut visits = Vec::new();
    for (field, member) in data.fields.iter().zip(data.fields.members()) {
        let name = match &member {
            Member::Named(name) => name.unraw().to_string(),
            Member::Unnamed(position) => position.index.to_string(),
        };
        // Naming the type puts the error for a field that is no module on that field.
        let ty = &field.ty;
        visits.push(match treatment(field, name)? {
            Treatment::Skip => continue,
            Treatment::Name(name) => quote!(visitor.child::<#ty>(#name, &self.#member);),
            Treatment::Flatten => {
                quote!(<#ty as ::railgrad::nn::Module>::visit(&self.#member, visitor);)
            }
        });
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

enum Treatment {
    Skip,
    Name(String),
    Flatten,
}

fn treatment(field: &Field, name: String) -> Result<Treatment> {
    let mut chosen = None;
    for attribute in field.attrs.iter().filter(|attribute| attribute.path().is_ident("module")) {
        attribute.parse_nested_meta(|option| {
            let treatment = match option.path.get_ident().map(ToString::to_string).as_deref() {
                Some("skip") => Treatment::Skip,
                Some("flatten") => Treatment::Flatten,
                Some("rename") => Treatment::Name(option.value()?.parse::<LitStr>()?.value()),
                _ => return Err(option.error("expected `skip`, `flatten` or `rename`")),
            };
            match chosen.replace(treatment) {
                Some(_) => Err(option.error("a field takes only one option")),
                None => Ok(()),
            }
        })?;
    }
    Ok(chosen.unwrap_or(Treatment::Name(name)))
}
