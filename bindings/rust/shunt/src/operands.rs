//! Activations and weights in any format.

use std::mem::size_of_val;
use std::ptr::null_mut;

use crate::element::kind::Kind;
use crate::error::{check, require};
use crate::format::ceil_div;
use crate::native::Field;
use crate::view::{reach, Place};
use crate::{sys, Element, Format, Result, View, ViewMut};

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
    pub scales: View<'s>,
    /// `[experts]` of `f32`; NVFP4 only.
    pub tensor_scales: View<'s>,
    /// `[experts, n]` of `f32`.
    pub bias: View<'s>,
}

impl<'s> Weights<'s> {
    pub fn bf16(data: View<'s>) -> Self {
        Self { data, ..Self::default() }
    }

    pub(crate) fn raw(&self, place: Place, name: &str, [experts, n, k]: [usize; 3]) -> Result<sys::shunt_weights> {
        let format = self.format.geometry();
        let data = place.stack(name, self.data, format.code_kind(), [experts, n, k])?;
        let scales = place.stack(
            "scales",
            self.scales,
            format.scale_kind(),
            [experts, format.scale_rows(n), format.blocks(k)],
        )?;
        let bias = place.matrix("bias", self.bias, Kind::F32, [experts, n])?;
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
            format: self.format as i32
        }))
    }
}

/// The matrix `[experts, hidden]`, and `f32` biases `[experts]`: one on the logits, and one only for choosing.
#[derive(Clone, Copy, Debug, Default)]
pub struct Router<'s> {
    pub matrix: View<'s>,
    pub logit_bias: View<'s>,
    pub choice_bias: View<'s>,
}

impl Router<'_> {
    pub(crate) fn raw(&self, place: Place, experts: usize, hidden: usize) -> Result<sys::shunt_router> {
        let dtype = self.matrix.dtype("router.matrix")?;
        let matrix = place.matrix("router.matrix", self.matrix, dtype, [experts, hidden])?;
        Ok(raw!(shunt_router {
            matrix: matrix.pointer,
            row_stride: matrix.row_stride,
            logit_bias: place.dense("router.logit_bias", self.logit_bias, Kind::F32, [1, experts])?,
            choice_bias: place.dense("router.choice_bias", self.choice_bias, Kind::F32, [1, experts])?,
            dtype: dtype as i32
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
