use crate::DType;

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
}

impl From<Bf16> for f32 {
    fn from(value: Bf16) -> f32 {
        f32::from_bits(u32::from(value.0) << 16)
    }
}

/// What buffers hold. `u8` is for quantised codes and scales, and may stand for any other type's bytes.
pub trait Element: kind::HasKind + Copy + Default + Send + Sync + 'static {}

pub(crate) mod kind {
    use super::*;

    #[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
    pub enum Kind {
        Bf16,
        F16,
        F32,
        I32,
        I64,
        #[default]
        Byte,
        Nibble,
    }

    impl Kind {
        pub fn bits(self) -> usize {
            match self {
                Kind::Nibble => 4,
                Kind::Byte => 8,
                Kind::Bf16 | Kind::F16 => 16,
                Kind::F32 | Kind::I32 => 32,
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

        pub fn dtype(self) -> Option<DType> {
            [DType::Bf16, DType::F16, DType::F32].into_iter().find(|&dtype| Kind::from(dtype) == self)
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
    elements!(Bf16: Bf16, F16: F16, f32: F32, i32: I32, i64: I64, u8: Byte);
}
