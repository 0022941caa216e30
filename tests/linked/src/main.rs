//! Prints the handlers of a crate that it names nowhere else.

fn main() {
    for handler in renamed::handlers_in!(outbox_linked).iter() {
        println!("{}", handler.name());
    }
}
