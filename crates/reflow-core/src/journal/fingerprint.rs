use std::fmt;

/// Stands for a value, in 128 bits. Made by `Fingerprint::of` (feature `journal`).
///
/// It is the same in every process and release, and whatever the order of a map, a set or a
/// struct's fields, unless the map is an `IndexMap`. The names of types, the width of numbers and
/// fields that are `None` do not count.
#[derive(Clone)]
#[cfg_attr(feature = "serde", derive(serde::Serialize, serde::Deserialize))]
pub struct Fingerprint {
    pub(super) hash: u128,
    /// Of the names of the value's fields, and of theirs.
    #[cfg_attr(feature = "serde", serde(default, skip_serializing_if = "Option::is_none"))]
    pub(super) outline: Option<u32>,
    /// Of the values in those fields, in order of size.
    #[cfg_attr(feature = "serde", serde(default, skip_serializing_if = "Vec::is_empty"))]
    pub(super) fields: Vec<u32>,
}

impl Fingerprint {
    /// Whether `other` may be this very value in a type that has gained, lost or renamed fields.
    #[doc(hidden)]
    pub fn resembles(&self, other: &Self) -> bool {
        let within =
            |few: &[u32], many: &[u32]| !few.is_empty() && few.iter().all(|field| many.binary_search(field).is_ok());
        self.outline != other.outline && (within(&self.fields, &other.fields) || within(&other.fields, &self.fields))
    }

    /// Its 128 bits, for a store to file it under.
    #[doc(hidden)]
    pub fn bits(&self) -> u128 {
        self.hash
    }

    /// The same for all values whose fields have the same names.
    #[doc(hidden)]
    pub fn outline(&self) -> Option<u32> {
        self.outline
    }

    /// The same fingerprint, smaller to store, which [resembles](Self::resembles) no other.
    #[must_use]
    #[doc(hidden)]
    pub fn brief(&self) -> Self {
        Self { hash: self.hash, outline: None, fields: Vec::new() }
    }
}

impl PartialEq for Fingerprint {
    fn eq(&self, other: &Self) -> bool {
        self.hash == other.hash
    }
}

impl Eq for Fingerprint {}

impl std::hash::Hash for Fingerprint {
    fn hash<H: std::hash::Hasher>(&self, state: &mut H) {
        self.hash.hash(state);
    }
}

/// 32 hexadecimal digits.
impl fmt::Display for Fingerprint {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:032x}", self.hash)
    }
}

impl fmt::Debug for Fingerprint {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}
