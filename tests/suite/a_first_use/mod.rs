//! What a new user does first.
//!
//! These build crates one after another, and so take longest. Tests start in the order of their
//! names, and this module's name puts them first, so that no core is idle at the end.

mod installing;
mod tutorial;
