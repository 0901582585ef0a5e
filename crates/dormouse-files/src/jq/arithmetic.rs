//! jq's operators, each charged before it can allocate.

use std::cmp::Ordering;
use std::ops::{Add, Div, Mul, Neg, Rem, Sub};

use jaq_json::{Num, Val};
use jaq_std::ValT;

use super::meter;
use super::value::{Metered, Outcome, allocate_text, bytes, error, len, unshare};
use crate::json::{self, Inspect};

/// Longer integers become floats, or squaring one a few dozen times would fill the memory.
const INTEGER_BITS: u64 = 256;

fn tidy(value: Val) -> Val {
    match &value {
        Val::Num(Num::Float(float)) => json::number(*float),
        Val::Num(Num::BigInt(integer)) if integer.bits() > INTEGER_BITS => value.as_f64().map_or(value, Val::from),
        _ => value,
    }
}

fn apply(left: Metered, right: Metered, verb: &str, operator: fn(Val, Val) -> jaq_json::ValR) -> Outcome {
    meter::steps(1);
    let (kinds, wraps) = ((left.value.kind(), right.value.kind()), left.wraps().max(right.wraps()));
    match operator(tidy(left.value), tidy(right.value)) {
        Ok(result) => Ok(Metered::wrapped(tidy(result), wraps)),
        Err(_) => Err(error(format_args!("{} and {} cannot be {verb}", kinds.0, kinds.1))),
    }
}

impl Add for Metered {
    type Output = Outcome;

    fn add(self, right: Self) -> Outcome {
        match (&self.value, &right.value) {
            (Val::Null, _) | (_, Val::Null) => {}
            (left, added) => {
                unshare(left);
                meter::allocate(bytes(added));
                if let Val::TStr(text) = left {
                    allocate_text(0, text.len() + len(added));
                }
            }
        }
        apply(self, right, "added", Val::add)
    }
}

impl Sub for Metered {
    type Output = Outcome;

    fn sub(self, right: Self) -> Outcome {
        if let Val::Arr(_) = self.value {
            meter::walk(&self.value);
            meter::walk(&right.value);
            unshare(&self.value);
        }
        apply(self, right, "subtracted", Val::sub)
    }
}

/// Charges for a deep merge, which copies each map that both sides have.
fn charge_merge(left: &Val, right: &Val) {
    let (Val::Obj(ours), Val::Obj(theirs)) = (left, right) else { return };
    meter::allocate(bytes(left) + bytes(right));
    theirs.iter().filter_map(|(key, field)| Some((ours.get(key)?, field))).for_each(|(a, b)| charge_merge(a, b));
}

impl Mul for Metered {
    type Output = Outcome;

    fn mul(self, right: Self) -> Outcome {
        match (&self.value, &right.value) {
            (Val::TStr(text), times @ Val::Num(_)) | (times @ Val::Num(_), Val::TStr(text)) => {
                let times = times.as_f64().unwrap_or_default() as usize;
                let whole = text.len().max(1).saturating_mul(times);
                allocate_text(whole, whole);
                return Ok(Self::new(Val::utf8_str(text.repeat(times))));
            }
            (left, right) => charge_merge(left, right),
        }
        apply(self, right, "multiplied", Val::mul)
    }
}

impl Div for Metered {
    type Output = Outcome;

    fn div(self, right: Self) -> Outcome {
        if right.as_f64() == Some(0.0) {
            return Err(error("cannot divide by zero"));
        }
        if let (Some(text), Some(separator)) = (self.as_bytes(), right.as_bytes()) {
            let pieces = text.iter().filter(|byte| separator.first().is_none_or(|first| first == *byte)).count();
            meter::allocate(pieces * 64);
        }
        apply(self, right, "divided", Val::div)
    }
}

impl Rem for Metered {
    type Output = Outcome;

    fn rem(self, right: Self) -> Outcome {
        // jq drops the fractions first.
        let [left, right] =
            [self, right].map(|side| side.as_f64().filter(|_| !side.is_int()).map_or(side, |n| n.trunc().into()));
        if right.as_f64() == Some(0.0) {
            return Err(error("cannot divide by zero"));
        }
        apply(left, right, "divided", Val::rem)
    }
}

impl Neg for Metered {
    type Output = Outcome;

    fn neg(self) -> Outcome {
        let kind = self.value.kind();
        (-self.value).map(Self::new).map_err(|_| error(format_args!("{kind} cannot be negated")))
    }
}

impl Ord for Metered {
    fn cmp(&self, other: &Self) -> Ordering {
        let (left, right) = (&self.value, &other.value);
        // jaq tells a value's type by comparing it with an empty one, which must stay cheap.
        if std::mem::discriminant(left) == std::mem::discriminant(right) {
            meter::walk(if len(left) < len(right) { left } else { right });
        }
        left.cmp(right)
    }
}

impl PartialOrd for Metered {
    fn partial_cmp(&self, other: &Self) -> Option<Ordering> {
        Some(self.cmp(other))
    }
}

impl PartialEq for Metered {
    fn eq(&self, other: &Self) -> bool {
        self.cmp(other).is_eq()
    }
}

impl Eq for Metered {}
