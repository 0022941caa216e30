//! The fields that an aggregate is certain to have. The macro sees only the `impl` block, so these are
//! the ones that it builds the aggregate from, or plainly changes.

use quote::ToTokens;
use syn::visit::{self, Visit};
use syn::{Attribute, Expr, ExprStruct, ImplItem, Item, ItemImpl, Member};

/// Methods of the standard collections that need `&mut self`. A field that is only read may belong to
/// the target of a `Deref`, where it cannot be written.
const CHANGING: [&str; 12] = [
    "append",
    "clear",
    "entry",
    "extend",
    "insert",
    "pop",
    "push",
    "push_back",
    "push_front",
    "push_str",
    "remove",
    "retain",
];

pub(super) fn shown_in(block: &ItemImpl) -> Vec<Member> {
    let mut fields = Vec::<Member>::new();
    for item in &block.items {
        let mut search = Search {
            own_type: block.self_ty.to_token_stream().to_string(),
            found: Vec::new(),
            is_conditional: false,
        };
        if let ImplItem::Fn(function) = item {
            search.visit_impl_item_fn(function);
        }
        for field in search.found.into_iter().filter(|_| !search.is_conditional) {
            if !fields.iter().any(|known| name_of(known) == name_of(&field)) {
                fields.push(field);
            }
        }
    }
    fields
}

pub(super) fn name_of(field: &Member) -> String {
    field.to_token_stream().to_string().replace("r#", "")
}

struct Search {
    own_type: String,
    found: Vec<Member>,
    /// Under `cfg`, a field may not exist.
    is_conditional: bool,
}

impl Search {
    fn note_changed(&mut self, place: &Expr) {
        if let Expr::Field(field) = place
            && matches!(&*field.base, Expr::Path(base) if base.path.is_ident("self"))
        {
            self.found.push(field.member.clone());
        }
    }
}

impl Visit<'_> for Search {
    fn visit_attribute(&mut self, attribute: &Attribute) {
        self.is_conditional |= attribute.path().is_ident("cfg");
    }

    /// Inside an item, `Self` is another type.
    fn visit_item(&mut self, _: &Item) {}

    fn visit_expr_struct(&mut self, literal: &ExprStruct) {
        if literal.path.is_ident("Self")
            || literal.path.to_token_stream().to_string() == self.own_type
        {
            (self.found).extend(literal.fields.iter().map(|field| field.member.clone()));
        }
        visit::visit_expr_struct(self, literal);
    }

    fn visit_expr(&mut self, expression: &Expr) {
        match expression {
            Expr::Assign(assignment) => self.note_changed(&assignment.left),
            Expr::Reference(borrow) if borrow.mutability.is_some() => {
                self.note_changed(&borrow.expr)
            }
            Expr::MethodCall(call) if CHANGING.iter().any(|name| call.method == name) => {
                self.note_changed(&call.receiver);
            }
            Expr::Binary(binary) => {
                let operator = binary.op.to_token_stream().to_string();
                if operator == "+=" || operator == "-=" {
                    self.note_changed(&binary.left);
                }
            }
            _ => {}
        }
        visit::visit_expr(self, expression);
    }
}
