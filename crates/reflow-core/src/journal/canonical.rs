//! The bytes that a fingerprint is the hash of. Stored jobs and caches depend on every one of them.

use std::ops::Range;

use serde::Serialize;
use serde::de::value::Error as Refusal;
use serde::ser::{self, Serializer};
use sha2::{Digest, Sha256};

use super::Fingerprint;
use crate::{Error, Name, Result};

type Done = std::result::Result<(), Refusal>;

impl Fingerprint {
    /// The fingerprint of any value that serialises.
    ///
    /// ```
    /// use std::collections::{BTreeMap, HashMap};
    /// use reflow_core::Fingerprint;
    ///
    /// let cents = [("ann", 500), ("bob", 20)];
    /// assert_eq!(Fingerprint::of(&HashMap::from(cents))?, Fingerprint::of(&BTreeMap::from(cents))?);
    /// # Ok::<(), reflow_core::Error>(())
    /// ```
    pub fn of(value: &(impl Serialize + ?Sized)) -> Result<Self> {
        let mut canon = Canon { bytes: Vec::with_capacity(128), ..Canon::default() };
        value
            .serialize(&mut canon)
            .map_err(|cause| Error::permanent(format!("its input has no fingerprint: {cause}")))?;
        let hash = hash(&canon.bytes);
        if canon.outline.is_none() {
            canon.fields.push(hash as u32);
        }
        canon.fields.sort_unstable();
        Ok(Self { hash, outline: canon.outline, fields: canon.fields })
    }
}

fn hash(bytes: &[u8]) -> u128 {
    let digest = Sha256::digest(bytes);
    u128::from_be_bytes(std::array::from_fn(|place| digest[place]))
}

#[derive(Default)]
struct Canon {
    bytes: Vec<u8>,
    outline: Option<u32>,
    fields: Vec<u32>,
    /// How many options, variants and collections are around: what is in them varies with the value.
    varying: usize,
}

impl Canon {
    fn tag(&mut self, tag: u8) -> Done {
        self.bytes.push(tag);
        Ok(())
    }

    fn number(&mut self, tag: u8, mut number: u128) -> Done {
        self.bytes.push(tag);
        while number > 0x7f {
            self.bytes.push(number as u8 | 0x80);
            number >>= 7;
        }
        self.tag(number as u8)
    }

    fn text(&mut self, tag: u8, text: &[u8]) -> Done {
        self.number(tag, text.len() as u128)?;
        self.bytes.extend_from_slice(text);
        Ok(())
    }

    fn inside(&mut self, value: &(impl Serialize + ?Sized)) -> Done {
        self.varying += 1;
        value.serialize(&mut *self)?;
        self.varying -= 1;
        Ok(())
    }

    fn group(&mut self, tag: u8, varies: bool) -> std::result::Result<Group<'_>, Refusal> {
        self.bytes.push(tag);
        self.varying += usize::from(varies);
        Ok(Group {
            start: self.bytes.len(),
            unordered: Vec::new(),
            is_ordered: matches!(tag, b'[' | b'('),
            varies,
            canon: self,
        })
    }
}

/// A sequence, or else a set, a map or a struct, whose entries are sorted at its end.
struct Group<'a> {
    canon: &'a mut Canon,
    start: usize,
    unordered: Vec<Range<usize>>,
    is_ordered: bool,
    varies: bool,
}

impl Group<'_> {
    fn element(&mut self, value: &(impl Serialize + ?Sized)) -> Done {
        value.serialize(&mut *self.canon)?;
        if !self.is_ordered {
            self.unordered.push(self.unordered.last().map_or(self.start, |last| last.end)..self.canon.bytes.len());
        }
        Ok(())
    }

    /// An element that every value of its type has.
    fn member(&mut self, value: &(impl Serialize + ?Sized)) -> Done {
        let (start, known) = (self.canon.bytes.len(), self.canon.fields.len());
        self.element(value)?;
        let canon = &mut *self.canon;
        if canon.varying == 0 {
            canon.outline = Some(canon.outline.unwrap_or(0).wrapping_add(1));
            if canon.fields.len() == known {
                canon.fields.push(hash(&canon.bytes[start..]) as u32);
            }
        }
        Ok(())
    }

    fn field(&mut self, name: &str, value: &(impl Serialize + ?Sized)) -> Done {
        let entry = self.canon.bytes.len();
        name.serialize(&mut *self.canon)?;
        let start = self.canon.bytes.len();
        self.member(value)?;
        let canon = &mut *self.canon;
        if let (0, Some(outline)) = (canon.varying, &mut canon.outline) {
            *outline = outline.wrapping_add(hash(name.as_bytes()) as u32);
        }
        // So that a deploy can add an optional field.
        if canon.bytes[start..] == *b"n" {
            canon.bytes.truncate(entry);
            self.unordered.pop();
        }
        Ok(())
    }

    fn close(mut self) -> Done {
        let bytes = &mut self.canon.bytes;
        if !self.unordered.is_sorted_by_key(|entry| &bytes[entry.clone()]) {
            let entries = bytes.split_off(self.start);
            let entry = |range: &Range<usize>| &entries[range.start - self.start..range.end - self.start];
            self.unordered.sort_unstable_by_key(entry);
            self.unordered.iter().for_each(|range| bytes.extend_from_slice(entry(range)));
        }
        self.canon.varying -= usize::from(self.varies);
        self.canon.tag(b'.')
    }
}

macro_rules! methods {
    ($this:ident: $($method:ident($($parameter:pat_param => $type:ty),*) $body:block)*) => {$(
        fn $method($this $(, $parameter: $type)*) -> Done $body
    )*};
}

macro_rules! widened {
    ($wide:ident: $($method:ident $type:ty),*) => {$(
        fn $method(self, number: $type) -> Done {
            self.$wide(number.into())
        }
    )*};
}

type Opened<'a> = std::result::Result<Group<'a>, Refusal>;

impl<'a> Serializer for &'a mut Canon {
    type Ok = ();
    type Error = Refusal;
    type SerializeSeq = Group<'a>;
    type SerializeTuple = Group<'a>;
    type SerializeTupleStruct = Group<'a>;
    type SerializeTupleVariant = Group<'a>;
    type SerializeMap = Group<'a>;
    type SerializeStruct = Group<'a>;
    type SerializeStructVariant = Group<'a>;

    widened!(serialize_i128: serialize_i8 i8, serialize_i16 i16, serialize_i32 i32, serialize_i64 i64);
    widened!(serialize_u128: serialize_u8 u8, serialize_u16 u16, serialize_u32 u32, serialize_u64 u64);
    widened!(serialize_f64: serialize_f32 f32);

    methods! { self:
        serialize_bool(flag => bool) { self.tag(if flag { b'T' } else { b'F' }) }
        serialize_i128(number => i128) { self.number(if number < 0 { b'-' } else { b'+' }, number.unsigned_abs()) }
        serialize_u128(number => u128) { self.number(b'+', number) }
        serialize_f64(number => f64) { if number.is_nan() { self.tag(b'?') } else { self.number(b'f', number.to_bits().into()) } }
        serialize_char(character => char) { self.serialize_str(character.encode_utf8(&mut [0; 4])) }
        serialize_str(text => &str) { self.text(b'"', text.as_bytes()) }
        serialize_bytes(bytes => &[u8]) { self.text(b'b', bytes) }
        serialize_none() { self.tag(b'n') }
        serialize_unit() { self.tag(b'u') }
        serialize_unit_struct(_ => &'static str) { self.tag(b'u') }
        serialize_unit_variant(_ => &'static str, _ => u32, variant => &'static str) { self.serialize_str(variant) }
    }

    fn serialize_some<T: Serialize + ?Sized>(self, value: &T) -> Done {
        self.tag(b's')?;
        self.inside(value)
    }

    fn serialize_newtype_struct<T: Serialize + ?Sized>(self, _: &'static str, value: &T) -> Done {
        value.serialize(self)
    }

    fn serialize_newtype_variant<T: Serialize + ?Sized>(self, _: &str, _: u32, variant: &str, value: &T) -> Done {
        self.text(b'v', variant.as_bytes())?;
        self.inside(value)
    }

    fn serialize_seq(self, _: Option<usize>) -> Opened<'a> {
        self.group(b'[', true)
    }

    /// Serde has no sets, but hands over the collection itself, whose type tells.
    fn collect_seq<Elements: IntoIterator<Item: Serialize>>(self, elements: Elements) -> Done {
        let is_set = ["HashSet", "BTreeSet", "BinaryHeap"].contains(&&*Name::of::<Elements>());
        let mut group = self.group(if is_set { b'<' } else { b'[' }, true)?;
        elements.into_iter().try_for_each(|element| group.element(&element))?;
        group.close()
    }

    fn serialize_tuple(self, _: usize) -> Opened<'a> {
        self.group(b'[', false)
    }

    fn serialize_tuple_struct(self, _: &'static str, _: usize) -> Opened<'a> {
        self.group(b'[', false)
    }

    fn serialize_tuple_variant(self, _: &'static str, _: u32, variant: &'static str, _: usize) -> Opened<'a> {
        self.text(b'v', variant.as_bytes())?;
        self.group(b'[', true)
    }

    fn serialize_map(self, _: Option<usize>) -> Opened<'a> {
        self.group(b'{', true)
    }

    /// A node can see the order of a map that keeps one, so there it counts.
    fn collect_map<K: Serialize, V: Serialize, Entries: IntoIterator<Item = (K, V)>>(self, entries: Entries) -> Done {
        let is_ordered = ["IndexMap", "OrderMap"].contains(&&*Name::of::<Entries>());
        let mut group = self.group(if is_ordered { b'(' } else { b'{' }, true)?;
        entries
            .into_iter()
            .try_for_each(|(key, value)| ser::SerializeMap::serialize_entry(&mut group, &key, &value))?;
        group.close()
    }

    fn serialize_struct(self, _: &'static str, _: usize) -> Opened<'a> {
        self.group(b'{', false)
    }

    fn serialize_struct_variant(self, _: &'static str, _: u32, variant: &'static str, _: usize) -> Opened<'a> {
        self.text(b'v', variant.as_bytes())?;
        self.group(b'{', true)
    }
}

macro_rules! groups {
    ($($kind:ident { $($method:item)* })*) => {$(
        impl ser::$kind for Group<'_> {
            type Ok = ();
            type Error = Refusal;

            $($method)*

            fn end(self) -> Done {
                self.close()
            }
        }
    )*};
}

groups! {
    SerializeSeq { fn serialize_element<T: Serialize + ?Sized>(&mut self, value: &T) -> Done { self.element(value) } }
    SerializeTuple { fn serialize_element<T: Serialize + ?Sized>(&mut self, value: &T) -> Done { self.member(value) } }
    SerializeTupleStruct { fn serialize_field<T: Serialize + ?Sized>(&mut self, value: &T) -> Done { self.member(value) } }
    SerializeTupleVariant { fn serialize_field<T: Serialize + ?Sized>(&mut self, value: &T) -> Done { self.element(value) } }
    SerializeMap {
        fn serialize_key<T: Serialize + ?Sized>(&mut self, key: &T) -> Done { key.serialize(&mut *self.canon) }
        fn serialize_value<T: Serialize + ?Sized>(&mut self, value: &T) -> Done { self.element(value) }
    }
    SerializeStruct {
        fn serialize_field<T: Serialize + ?Sized>(&mut self, name: &'static str, value: &T) -> Done { self.field(name, value) }
        fn skip_field(&mut self, name: &'static str) -> Done { self.field(name, &None::<()>) }
    }
    SerializeStructVariant {
        fn serialize_field<T: Serialize + ?Sized>(&mut self, name: &'static str, value: &T) -> Done { self.field(name, value) }
    }
}
