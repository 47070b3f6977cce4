//! The derive macro for `trunkline::Element`.

#![forbid(unsafe_code)]

use proc_macro::TokenStream;
use quote::quote;
use syn::{Data, DeriveInput, parse_macro_input, parse_quote};

/// Lets a structure be sent, if all its fields can. Its padding is not transmitted.
#[proc_macro_derive(Element)]
pub fn derive_element(input: TokenStream) -> TokenStream {
    let DeriveInput {
        ident,
        mut generics,
        data,
        ..
    } = parse_macro_input!(input);
    let Data::Struct(structure) = data else {
        let reason = "only a struct can be an Element: any bytes may arrive, and must be valid";
        return syn::Error::new(ident.span(), reason)
            .into_compile_error()
            .into();
    };
    let types: Vec<_> = structure.fields.iter().map(|field| &field.ty).collect();
    let members = structure.fields.members();
    let build = quote! {
        ::trunkline::describe_struct::<Self>([#((
            ::core::mem::offset_of!(Self, #members),
            <#types as ::trunkline::Element>::datatype(),
        )),*])
    };
    // A static would be shared by all instances of a generic structure.
    let body = if generics.params.is_empty() {
        quote! {
            static BUILT: ::std::sync::OnceLock<::trunkline::raw::Datatype> =
                ::std::sync::OnceLock::new();
            BUILT.get_or_init(|| #build).clone()
        }
    } else {
        build
    };
    for field in &types {
        generics
            .make_where_clause()
            .predicates
            .push(parse_quote!(#field: ::trunkline::Element));
    }
    let (parameters, arguments, bounds) = generics.split_for_impl();
    let implementation = quote! {
        // SAFETY: the datatype covers exactly the fields, each of which is an element.
        unsafe impl #parameters ::trunkline::Element for #ident #arguments #bounds {
            fn datatype() -> ::trunkline::raw::Datatype {
                #body
            }
        }
    };
    implementation.into()
}
