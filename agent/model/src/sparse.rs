//! Large counters that most processes never touch.

use std::ops::{AddAssign, Deref, DerefMut};

/// Dereferences to a `T`, but takes only one word while it is zero. That matters because a window
/// holds every process on the host.
#[derive(Clone, Debug, Default)]
pub struct Sparse<T> {
    value: Option<Box<T>>,
}

/// A type with one shared zero value, which an empty [`Sparse`] refers to.
pub trait Zero: Default + PartialEq + 'static {
    fn zero() -> &'static Self;
}

/// Implements [`Zero`]. It takes a macro because a static cannot be generic.
macro_rules! zero {
    ($($type:ty),+) => {$(
        impl $crate::Zero for $type {
            fn zero() -> &'static Self {
                use std::sync::LazyLock;
                static ZERO: LazyLock<$type> = LazyLock::new(Default::default);
                &ZERO
            }
        }
    )+};
}
pub(super) use zero;

impl<T: Zero> From<T> for Sparse<T> {
    fn from(value: T) -> Self {
        let value = (value != *T::zero()).then(|| Box::new(value));
        Self { value }
    }
}

impl<T: Zero> Deref for Sparse<T> {
    type Target = T;

    fn deref(&self) -> &T {
        self.value.as_deref().unwrap_or(T::zero())
    }
}

impl<T: Zero> DerefMut for Sparse<T> {
    fn deref_mut(&mut self) -> &mut T {
        self.value.get_or_insert_default()
    }
}

impl<T: Zero> PartialEq for Sparse<T> {
    fn eq(&self, other: &Self) -> bool {
        **self == **other
    }
}

impl<T: Zero + Eq> Eq for Sparse<T> {}

impl<T: Zero + for<'a> AddAssign<&'a T>> AddAssign<&Self> for Sparse<T> {
    fn add_assign(&mut self, other: &Self) {
        if let Some(value) = &other.value {
            **self += value;
        }
    }
}
