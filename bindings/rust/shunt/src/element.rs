use crate::{sys, DType};

/// The bits of a bfloat16, laid out as `half::bf16` is.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[repr(transparent)]
pub struct Bf16(pub u16);

/// The bits of an IEEE half, laid out as `half::f16` is.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[repr(transparent)]
pub struct F16(pub u16);

impl Bf16 {
    /// Rounds to the nearest, and ties to even.
    ///
    /// ```
    /// assert_eq!(f32::from(shunt::Bf16::from_f32(257.0)), 256.0);
    /// assert_eq!(f32::from(shunt::Bf16::from_f32(259.0)), 260.0);
    /// ```
    pub fn from_f32(value: f32) -> Self {
        let bits = value.to_bits();
        let rounded = if value.is_nan() { bits | 0x0040_0000 } else { bits + 0x7fff + (bits >> 16 & 1) };
        Self((rounded >> 16) as u16)
    }

    pub fn to_f32(self) -> f32 {
        f32::from_bits(u32::from(self.0) << 16)
    }
}

impl F16 {
    const SIGN: u16 = 0x8000;
    const INFINITY: u16 = 0x7c00;
    const SMALLEST_NORMAL: u16 = 0x0400;
    /// Subnormals are the multiples of this, 2^-24.
    const STEP: f32 = 1.0 / 16_777_216.0;
    /// The difference between the exponent biases of `f32` and `F16`, in the place of an `f32`'s exponent.
    const REBIAS: u32 = (127 - 15) << 23;

    /// Rounds to the nearest, and ties to even. What is too large becomes infinite.
    ///
    /// ```
    /// assert_eq!(shunt::F16::from_f32(2049.0).to_f32(), 2048.0);
    /// assert_eq!(shunt::F16::from_f32(65520.0).to_f32(), f32::INFINITY);
    /// ```
    pub fn from_f32(value: f32) -> Self {
        let magnitude = if value.is_nan() {
            Self::INFINITY | 0x0200
        } else if value.abs() < f32::from(Self::SMALLEST_NORMAL) * Self::STEP {
            // An f32 of 2^23 or more has no fraction, so the addition rounds, and leaves the integer in the low bits.
            (value.abs() / Self::STEP + 8_388_608.0).to_bits() as u16
        } else {
            let bits = value.abs().to_bits() - Self::REBIAS;
            ((bits + 0xfff + (bits >> 13 & 1)) >> 13).min(Self::INFINITY.into()) as u16
        };
        Self(if value.is_sign_negative() { magnitude | Self::SIGN } else { magnitude })
    }

    pub fn to_f32(self) -> f32 {
        let magnitude = match self.0 & !Self::SIGN {
            bits if bits < Self::SMALLEST_NORMAL => f32::from(bits) * Self::STEP,
            bits if bits < Self::INFINITY => f32::from_bits((u32::from(bits) << 13) + Self::REBIAS),
            Self::INFINITY => f32::INFINITY,
            _ => f32::NAN,
        };
        magnitude.copysign(if self.0 & Self::SIGN == 0 { 1.0 } else { -1.0 })
    }
}

impl From<Bf16> for f32 {
    fn from(value: Bf16) -> f32 {
        value.to_f32()
    }
}

impl From<F16> for f32 {
    fn from(value: F16) -> f32 {
        value.to_f32()
    }
}

/// What buffers hold. `u8` is for quantised codes and scales, and may stand for any other type's bytes.
/// `u32` may stand for `i32`, as expert ids often do; `u32::MAX` is then the unused id, -1.
pub trait Element: kind::HasKind + Copy + Default + Send + Sync + 'static {}

pub(crate) mod kind {
    use super::*;

    #[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
    pub enum Kind {
        Bf16,
        F16,
        F32,
        I32,
        U32,
        I64,
        #[default]
        Byte,
        Nibble,
    }

    impl Kind {
        /// The kinds that some arguments may hold. Bytes stand for the first of each list.
        pub const REALS: &'static [Kind] = &[Kind::F32, Kind::Bf16, Kind::F16];
        pub const HALVES: &'static [Kind] = &[Kind::Bf16, Kind::F16];
        pub const INDICES: &'static [Kind] = &[Kind::I32, Kind::U32, Kind::I64];

        pub fn bits(self) -> usize {
            match self {
                Kind::Nibble => 4,
                Kind::Byte => 8,
                Kind::Bf16 | Kind::F16 => 16,
                Kind::F32 | Kind::I32 | Kind::U32 => 32,
                Kind::I64 => 64,
            }
        }

        /// The type that holds a format's codes or scales of this size.
        pub fn of_bits(bits: usize) -> Kind {
            let mut kinds = [Kind::Nibble, Kind::Byte, Kind::Bf16, Kind::F32].into_iter();
            kinds
                .find(|kind| kind.bits() == bits)
                .expect("no element type has the size of this format's codes or scales")
        }

        /// Whether memory of this kind may be passed where `wanted` is needed.
        pub fn stands_for(self, wanted: Kind) -> bool {
            self == wanted || self == Kind::Byte || (self, wanted) == (Kind::U32, Kind::I32)
        }

        pub fn dtype(self) -> Option<DType> {
            [DType::Bf16, DType::F16, DType::F32].into_iter().find(|&dtype| Kind::from(dtype) == self)
        }

        /// The `shunt_real_type` of a floating-point kind.
        pub fn real_type(self) -> i32 {
            (match self {
                Kind::Bf16 => sys::SHUNT_REAL_BF16,
                Kind::F16 => sys::SHUNT_REAL_F16,
                _ => sys::SHUNT_REAL_F32,
            }) as i32
        }

        /// The `shunt_index_type` of an integer kind.
        pub fn index_type(self) -> i32 {
            (match self {
                Kind::U32 => sys::SHUNT_INDEX_U32,
                Kind::I64 => sys::SHUNT_INDEX_I64,
                _ => sys::SHUNT_INDEX_I32,
            }) as i32
        }
    }

    impl From<DType> for Kind {
        fn from(dtype: DType) -> Kind {
            match dtype {
                DType::Bf16 => Kind::Bf16,
                DType::F16 => Kind::F16,
                DType::F32 => Kind::F32,
            }
        }
    }

    /// Seals `Element`: in each of these types, all bit patterns are values.
    pub trait HasKind {
        const KIND: Kind;
    }

    macro_rules! elements {
        ($($type:ty: $kind:ident),*) => {$(
            impl HasKind for $type {
                const KIND: Kind = Kind::$kind;
            }
            impl Element for $type {}
        )*};
    }
    elements!(Bf16: Bf16, F16: F16, f32: F32, i32: I32, u32: U32, i64: I64, u8: Byte);
}
