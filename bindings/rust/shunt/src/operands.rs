//! Activations and weights in any format.

use std::mem::{size_of, size_of_val};
use std::ptr::null_mut;

use crate::element::kind::Kind;
use crate::error::{check, require};
use crate::format::ceil_div;
use crate::native::Field;
use crate::view::{reach, Place};
use crate::{sys, DType, Element, Format, Result, View, ViewMut};

/// Activations `[rows, width]` and their scales `[rows, blocks]`: [`View`]s where read, and [`ViewMut`]s where written.
#[derive(Clone, Copy, Debug, Default)]
pub struct Rows<'s, V = View<'s>> {
    pub data: V,
    pub scales: V,
    pub scale_block_stride: usize,
    pub tensor_scale: View<'s>,
}

impl<'s, V: Default> Rows<'s, V> {
    pub fn bf16(data: V) -> Self {
        Self { data, ..Self::default() }
    }
}

impl<'s> Rows<'s, ViewMut<'s>> {
    /// Lets later work of the same queue read these rows.
    pub fn view(self) -> Rows<'s> {
        let Self { data, scales, scale_block_stride, tensor_scale } = self;
        Rows { data: data.view(), scales: scales.view(), scale_block_stride, tensor_scale }
    }
}

impl Rows<'_> {
    pub(crate) fn raw(&self, place: Place, format: Format, [rows, width]: [usize; 2]) -> Result<sys::shunt_rows> {
        let format = format.geometry();
        let (code, scale) = (format.code_kind(), format.scale_kind());
        let data = place.matrix("the rows' data", self.data, code, [rows, width])?;
        // With no row stride, the library starts rows of scales `blocks * scale_block_stride` apart.
        let blocks = format.blocks(width);
        let given =
            place.matrix("the rows' scales", self.scales, scale, [rows, reach(blocks, self.scale_block_stride, 1)])?;
        if given.row_stride == 0 {
            place.matrix(
                "the rows' scales",
                self.scales,
                scale,
                [rows, blocks.saturating_mul(self.scale_block_stride)],
            )?;
        }
        Ok(raw!(shunt_rows {
            data: data.pointer,
            row_stride: data.row_stride,
            scales: given.pointer,
            scale_row_stride: given.row_stride,
            scale_block_stride: self.scale_block_stride.to_raw(),
            tensor_scale: place.dense("tensor_scale", self.tensor_scale, Kind::F32, [1, 1])?
        }))
    }
}

/// One matrix `[n, k]` per expert. Two of these may point into one fused or row-interleaved buffer.
#[derive(Clone, Copy, Debug, Default)]
pub struct Weights<'s> {
    pub format: Format,
    pub data: View<'s>,
    /// INT4's are `Bf16` or `F16`, and may have [zero points](View::with_zero_points).
    pub scales: View<'s>,
    /// `[experts]` of `f32`; NVFP4 only.
    pub tensor_scales: View<'s>,
    /// `[experts, n]` of `f32`, `Bf16` or `F16`.
    pub bias: View<'s>,
}

impl<'s> Weights<'s> {
    pub fn bf16(data: View<'s>) -> Self {
        Self { data, ..Self::default() }
    }

    pub(crate) fn raw(&self, place: Place, name: &str, [experts, n, k]: [usize; 3]) -> Result<sys::shunt_weights> {
        let format = self.format.geometry();
        let data = place.stack(name, self.data, format.code_kind(), [experts, n, k])?;
        let (scales, zero_points) = self.scales.split_zero_points();
        let scale_kind = if format.scale_bytes == 2 { scales.kind_among(Kind::HALVES) } else { format.scale_kind() };
        let scale_shape = [experts, format.scale_rows(n), format.blocks(k)];
        let scales = place.stack("scales", scales, scale_kind, scale_shape)?;
        let bias_kind = self.bias.kind_among(Kind::REALS);
        let bias = place.matrix("bias", self.bias, bias_kind, [experts, n])?;
        Ok(raw!(shunt_weights {
            data: data.pointer,
            row_stride: data.row_stride,
            expert_stride: data.expert_stride,
            scales: scales.pointer,
            scale_row_stride: scales.row_stride,
            scale_expert_stride: scales.expert_stride,
            tensor_scales: place.dense("tensor_scales", self.tensor_scales, Kind::F32, [1, experts])?,
            bias: bias.pointer.cast(),
            bias_expert_stride: bias.row_stride,
            format: self.format as i32,
            zero_points: place.stack("zero_points", zero_points, Kind::Byte, scale_shape)?.pointer.cast(),
            scale_dtype: if scale_kind == Kind::F16 { DType::F16 } else { DType::Bf16 } as i32,
            bias_type: bias_kind.real_type()
        }))
    }

    /// Like `raw`, for a matrix that may be left out.
    pub(crate) fn raw_if_given(
        &self,
        place: Place,
        name: &str,
        shape: [usize; 3],
    ) -> Result<Option<sys::shunt_weights>> {
        self.data.is_given().then(|| self.raw(place, name, shape)).transpose()
    }
}

/// The matrix `[experts, hidden]`, and biases `[experts]`: one on the logits, and one only for choosing.
#[derive(Clone, Copy, Debug, Default)]
pub struct Router<'s> {
    pub matrix: View<'s>,
    pub logit_bias: View<'s>,
    pub choice_bias: View<'s>,
}

extras! {
    /// What some routers have besides a [`Router`].
    RouterExtras<'s> {
        /// `[experts]` of `f32`, which multiply the weights after renormalising.
        expert_scales: View<'s>,
        /// Rows of `top_k` ids, as `i32`, of which [`token_ids`](crate::MoeInputs::token_ids) names each token's.
        id_table: View<'s>,
    }
}

impl Router<'_> {
    pub(crate) fn raw(
        &self,
        extras: &RouterExtras,
        place: Place,
        [experts, hidden]: [usize; 2],
        top_k: usize,
    ) -> Result<sys::shunt_router> {
        let dtype = self.matrix.dtype("router.matrix")?;
        let matrix = place.matrix("router.matrix", self.matrix, dtype, [experts, hidden])?;
        let [logit_kind, choice_kind] = [self.logit_bias, self.choice_bias].map(|bias| bias.kind_among(Kind::REALS));
        let table_rows = extras.id_table.bytes() / (top_k * size_of::<i32>());
        Ok(raw!(shunt_router {
            matrix: matrix.pointer,
            row_stride: matrix.row_stride,
            logit_bias: place.dense("router.logit_bias", self.logit_bias, logit_kind, [1, experts])?,
            choice_bias: place.dense("router.choice_bias", self.choice_bias, choice_kind, [1, experts])?,
            dtype: dtype as i32,
            expert_scales: place.dense("router.expert_scales", extras.expert_scales, Kind::F32, [1, experts])?,
            id_table: place.dense("router.id_table", extras.id_table, Kind::I32, [table_rows, top_k])?,
            id_table_rows: table_rows.to_raw(),
            logit_bias_type: logit_kind.real_type(),
            choice_bias_type: choice_kind.real_type()
        }))
    }
}

/// Dense weights on the host, ready to upload. What their format lacks is empty.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct ConvertedWeights {
    pub data: Vec<u8>,
    pub scales: Vec<u8>,
    pub tensor_scales: Vec<f32>,
}

/// Converts dense matrices `[experts, n, k]` to `format`.
pub fn convert_weights<T: Element>(source: &[T], n: usize, k: usize, format: Format) -> Result<ConvertedWeights> {
    let dtype = View::of_slice(source).dtype("source")?;
    let (data_bytes, scale_bytes) = format.weight_bytes(n, k)?;
    require(source.len().checked_rem(n * k) == Some(0), || {
        format!("source holds {} elements, which are no whole matrices of {n} x {k}", source.len())
    })?;
    // The buffers hold `u32`, because the library needs F32 scales aligned.
    let (mut data, mut scales) = (vec![0u32; ceil_div(data_bytes, 4)], vec![0u32; ceil_div(scale_bytes, 4)]);
    let bytes =
        |words: &[u32]| unsafe { std::slice::from_raw_parts(words.as_ptr().cast::<u8>(), size_of_val(words)) }.to_vec();
    let mut converted = ConvertedWeights::default();
    for matrix in source.chunks(n * k) {
        let mut tensor_scale = format.geometry().has_tensor_scale.then_some(0.0f32);
        check(unsafe {
            sys::shunt_weights_convert(
                matrix.as_ptr().cast(),
                dtype as i32,
                n.to_raw(),
                k.to_raw(),
                format as i32,
                data.as_mut_ptr().cast(),
                if scales.is_empty() { null_mut() } else { scales.as_mut_ptr().cast() },
                tensor_scale.as_mut().map_or(null_mut(), |scale| scale),
            )
        })?;
        converted.data.extend(&bytes(&data)[..data_bytes]);
        converted.scales.extend(&bytes(&scales)[..scale_bytes]);
        converted.tensor_scales.extend(tensor_scale);
    }
    Ok(converted)
}
