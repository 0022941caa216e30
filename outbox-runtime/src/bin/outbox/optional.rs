//! Passing a flag to a builder, if it was given.

pub trait Builder: Sized {
    /// Calls `set` with each value: an `Option`'s one, or a list's.
    fn with<T>(self, values: impl IntoIterator<Item = T>, set: impl Fn(Self, T) -> Self) -> Self {
        values.into_iter().fold(self, set)
    }

    fn when(self, flag: bool, set: impl Fn(Self) -> Self) -> Self {
        if flag { set(self) } else { self }
    }
}

impl<B> Builder for B {}
