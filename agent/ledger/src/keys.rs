//! Enums that index an array of counters, and have a name for each index.

pub trait Keys: Copy + Into<usize> + 'static {
    const EACH: &[Self];

    fn name(self) -> &'static str;

    fn named(name: &str) -> Option<Self> {
        Self::EACH.iter().copied().find(|key| key.name() == name)
    }
}

/// Declares such an enum. Its names reach JSON, metrics and saved files, so they never change.
#[macro_export]
macro_rules! keys {
    ($(#[$doc:meta])* $name:ident { $($(#[$about:meta])* $variant:ident = $key:literal,)+ }) => {
        $(#[$doc])*
        #[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
        #[repr(u8)]
        pub enum $name {
            $($(#[$about])* $variant,)+
        }

        impl $name {
            pub const COUNT: usize = [$($key),+].len();
            pub const ALL: [Self; Self::COUNT] = [$(Self::$variant),+];

            #[inline(always)]
            pub fn from_index(index: u32) -> Option<Self> {
                Self::ALL.get($crate::opaque(index.into()) as usize).copied()
            }

            /// Its name in JSON and in metric labels.
            pub const fn key(self) -> &'static str {
                match self {
                    $(Self::$variant => $key,)+
                }
            }
        }

        impl From<$name> for usize {
            fn from(key: $name) -> usize {
                key as usize
            }
        }

        impl $crate::keys::Keys for $name {
            const EACH: &[Self] = &Self::ALL;

            fn name(self) -> &'static str {
                self.key()
            }
        }
    };
}
