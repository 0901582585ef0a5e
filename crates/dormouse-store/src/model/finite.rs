//! Finds NaN and the infinities in a value. `serde_json` would write them as `null` and say nothing.

use serde::ser::{self, Error as _, Serialize};
use serde_json::Error;

use crate::{Result, StoreError};

pub(super) fn check<T: Serialize + ?Sized>(value: &T) -> Result<()> {
    value.serialize(Finite).map_err(|error| StoreError::Invalid(error.to_string()))
}

struct Finite;

type Checked = std::result::Result<(), Error>;

macro_rules! accept {
    ($($method:ident($($argument:ty),*) -> $output:ty = $value:expr;)*) => {$(
        fn $method(self, $(_: $argument),*) -> std::result::Result<$output, Error> {
            Ok($value)
        }
    )*};
    ($($method:ident($($argument:ty),*))*) => {
        accept!($($method($($argument),*) -> () = ();)*);
    };
}

macro_rules! look_inside {
    ($($method:ident($($argument:ty),*))*) => {$(
        fn $method<T: Serialize + ?Sized>(self, $(_: $argument,)* value: &T) -> Checked {
            value.serialize(Finite)
        }
    )*};
}

impl ser::Serializer for Finite {
    type Ok = ();
    type Error = Error;
    type SerializeSeq = Self;
    type SerializeTuple = Self;
    type SerializeTupleStruct = Self;
    type SerializeTupleVariant = Self;
    type SerializeMap = Self;
    type SerializeStruct = Self;
    type SerializeStructVariant = Self;

    fn serialize_f32(self, number: f32) -> Checked {
        self.serialize_f64(number.into())
    }

    fn serialize_f64(self, number: f64) -> Checked {
        match number.is_finite() {
            true => Ok(()),
            false => Err(Error::custom(format_args!("the value holds {number}, which JSON cannot carry"))),
        }
    }

    accept! {
        serialize_bool(bool) serialize_char(char) serialize_str(&str) serialize_bytes(&[u8])
        serialize_i8(i8) serialize_i16(i16) serialize_i32(i32) serialize_i64(i64) serialize_i128(i128)
        serialize_u8(u8) serialize_u16(u16) serialize_u32(u32) serialize_u64(u64) serialize_u128(u128)
        serialize_none() serialize_unit() serialize_unit_struct(&'static str)
        serialize_unit_variant(&'static str, u32, &'static str)
    }

    accept! {
        serialize_seq(Option<usize>) -> Self = Finite;
        serialize_tuple(usize) -> Self = Finite;
        serialize_tuple_struct(&'static str, usize) -> Self = Finite;
        serialize_tuple_variant(&'static str, u32, &'static str, usize) -> Self = Finite;
        serialize_map(Option<usize>) -> Self = Finite;
        serialize_struct(&'static str, usize) -> Self = Finite;
        serialize_struct_variant(&'static str, u32, &'static str, usize) -> Self = Finite;
    }

    look_inside! {
        serialize_some() serialize_newtype_struct(&'static str) serialize_newtype_variant(&'static str, u32, &'static str)
    }
}

macro_rules! compound {
    ($($kind:ident: $($method:ident($($argument:ty)?))+;)*) => {$(
        impl ser::$kind for Finite {
            type Ok = ();
            type Error = Error;

            $(fn $method<T: Serialize + ?Sized>(&mut self, $(_: $argument,)? value: &T) -> Checked {
                value.serialize(Finite)
            })+

            fn end(self) -> Checked {
                Ok(())
            }
        }
    )*};
}

compound! {
    SerializeSeq: serialize_element();
    SerializeTuple: serialize_element();
    SerializeTupleStruct: serialize_field();
    SerializeTupleVariant: serialize_field();
    SerializeMap: serialize_key() serialize_value();
    SerializeStruct: serialize_field(&'static str);
    SerializeStructVariant: serialize_field(&'static str);
}
