//! `#[derive(Module)]` and `fuse!` for [railgrad](https://docs.rs/railgrad), which re-exports them.

mod fuse;
#[cfg(feature = "tracing")]
mod trace;

use proc_macro2::{TokenStream, TokenTree};
use quote::quote;
use syn::ext::IdentExt;
use syn::{
    Data, DeriveInput, Error, Field, Ident, LitStr, Member, Result, Type, WherePredicate,
    parse_macro_input, parse_quote,
};

/// Implements `Module` for a struct by visiting each field under its name.
///
/// Every field must be a `Module` itself, so that no weight goes untrained or unsaved by accident.
/// The struct gets `share` and `deep_copy` if its skipped fields are `Clone`. It cannot be `Clone`
/// itself, unless all of its fields are skipped.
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

/// Compiles an element-wise formula, written as a closure, into one pass and its gradient into another.
///
/// `fuse!(|x, a| x + (a * x).sin().square() / a)` gives a `Fused`, whose `call` takes tensors and
/// numbers. The module `railgrad::fused` says what a formula may hold.
#[proc_macro]
pub fn fuse(input: proc_macro::TokenStream) -> proc_macro::TokenStream {
    let refuse = |fuse::Refusal { culprit, message }| {
        Error::new_spanned(culprit, message).into_compile_error()
    };
    fuse::expand(&parse_macro_input!(input)).unwrap_or_else(refuse).into()
}

/// Opens a span in a public function, or in each of an `impl`. It works inside railgrad only.
#[cfg(feature = "tracing")]
#[doc(hidden)]
#[proc_macro_attribute]
pub fn ops(_: proc_macro::TokenStream, item: proc_macro::TokenStream) -> proc_macro::TokenStream {
    trace::expand(parse_macro_input!(item)).into()
}

fn expand(input: DeriveInput) -> Result<TokenStream> {
    let Data::Struct(data) = &input.data else {
        return Err(Error::new(input.ident.span(), "`Module` can only be derived for a struct"));
    };
    let mut parts = Vec::new();
    for (field, member) in data.fields.iter().zip(data.fields.members()) {
        let name = match &member {
            Member::Named(name) => name.unraw().to_string(),
            Member::Unnamed(position) => position.index.to_string(),
        };
        parts.push(Part { member, ty: &field.ty, treatment: treatment(field, name)? });
    }
    let mut output = module(&input, &parts);
    output.extend(share(&input, &parts));
    if parts.iter().any(|part| !matches!(part.treatment, Treatment::Skip)) {
        let marker = quote!(AModuleIsNotCloneUseShareOrDeepCopy);
        output.extend(implement(&input, marker, Vec::new(), TokenStream::new()));
    }
    Ok(output)
}

/// A field of the struct.
struct Part<'a> {
    member: Member,
    ty: &'a Type,
    treatment: Treatment,
}

fn module(input: &DeriveInput, parts: &[Part]) -> TokenStream {
    let is_generic = input.generics.type_params().next().is_some();
    let mut visits = Vec::new();
    let mut bounds = Vec::new();
    for Part { member, ty, treatment } in parts {
        // Naming the type puts the error for a field that is no module on that field.
        visits.push(match treatment {
            Treatment::Skip => continue,
            Treatment::Name(name) => quote!(visitor.child::<#ty>(#name, &self.#member);),
            Treatment::Flatten => {
                quote!(<#ty as ::railgrad::nn::Module>::visit(&self.#member, visitor);)
            }
        });
        if is_generic {
            bounds.push(parse_quote!(#ty: ::railgrad::nn::Module));
        }
    }
    let body = quote! {
        fn visit(&self, visitor: &mut ::railgrad::nn::Visitor<'_>) {
            #(#visits)*
        }
    };
    implement(input, quote!(Module), bounds, body)
}

fn share(input: &DeriveInput, parts: &[Part]) -> TokenStream {
    let mut fields = Vec::new();
    let mut bounds = Vec::new();
    for Part { member, ty, treatment } in parts {
        let (bound, method) = match treatment {
            Treatment::Skip => (quote!(::core::clone::Clone), quote!(clone)),
            _ => (quote!(::railgrad::nn::Share), quote!(share_fields)),
        };
        fields.push(quote!(#member: #bound::#method(&self.#member)));
        // A bound on a field that shares the struct itself would never be decided, and those on two
        // references would be ambiguous.
        let is_recursive =
            !matches!(treatment, Treatment::Skip) && names(quote!(#ty), &input.ident);
        let is_reference = matches!(ty, Type::Reference(to) if to.mutability.is_none());
        if !is_recursive && !is_reference {
            // The `for` defers a bound that does not hold to where the module is shared.
            bounds.push(parse_quote!(for<'__deferred> #ty: #bound));
        }
    }
    let body = quote! {
        fn share_fields(&self) -> Self {
            Self { #(#fields),* }
        }
    };
    implement(input, quote!(Share), bounds, body)
}

/// Whether `tokens` name the struct that is called `own`, other than by a longer path.
fn names(tokens: TokenStream, own: &Ident) -> bool {
    let mut in_path = false;
    tokens.into_iter().any(|token| {
        let found = match &token {
            TokenTree::Ident(name) => !in_path && (name == own || name == "Self"),
            TokenTree::Group(group) => names(group.stream(), own),
            _ => false,
        };
        in_path = matches!(&token, TokenTree::Punct(mark) if mark.as_char() == ':');
        found
    })
}

/// An `impl` of the trait of `railgrad::nn` that is called `name`.
fn implement(
    input: &DeriveInput,
    name: TokenStream,
    bounds: Vec<WherePredicate>,
    body: TokenStream,
) -> TokenStream {
    let mut generics = input.generics.clone();
    generics.make_where_clause().predicates.extend(bounds);
    let (parameters, arguments, bounds) = generics.split_for_impl();
    let own = &input.ident;
    quote! {
        #[automatically_derived]
        impl #parameters ::railgrad::nn::#name for #own #arguments #bounds {
            #body
        }
    }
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
