//! A format's geometry, as the library reports it.

use crate::element::kind::Kind;
use crate::error::check;
use crate::native::{filled, owned_string, Field};
use crate::{sys, Format, Result};

record! {
    /// How a format lays out its codes and scales.
    #[non_exhaustive]
    FormatInfo = shunt_format_info {
        code_bits: usize,
        /// A row's width is a multiple of this.
        width_multiple: usize,
        /// The size of one scale, or 0 if there are none.
        scale_bytes: usize,
        /// The elements of a row that share a scale, or 0 if there are no scales.
        block_width: usize,
        /// The rows of a weight matrix that share a scale.
        weight_block_rows: usize,
        has_tensor_scale: bool,
        /// The format of the rows that weights in this format multiply.
        activations: Format,
        /// These three are the forms of the same numbers. A format with only one gives itself.
        stored: Format,
        packed: Format,
        w4a8: Format,
    } and {
        /// The name in lower case, such as "mxfp4".
        name: String,
    }
}

impl Format {
    /// Asks the library for this format's geometry.
    ///
    /// ```
    /// let info = shunt::Format::Nvfp4.info();
    /// assert_eq!((info.name.as_str(), info.code_bits, info.block_width), ("nvfp4", 4, 16));
    /// ```
    pub fn info(self) -> FormatInfo {
        let sys::shunt_format_info { name, .. } = self.query();
        FormatInfo { name: unsafe { owned_string(name) }, ..self.geometry() }
    }

    /// The format of the activations that multiply weights of this one.
    pub fn of_activations(self) -> Format {
        self.geometry().activations
    }

    /// The number of scales in a row of `width` elements.
    pub fn blocks(self, width: usize) -> usize {
        self.geometry().blocks(width)
    }

    /// The dense sizes in bytes of the codes and of the scales of one `[n, k]` weight matrix.
    pub fn weight_bytes(self, n: usize, k: usize) -> Result<(usize, usize)> {
        let (mut data, mut scales) = (0, 0);
        check(unsafe { sys::shunt_weights_query_bytes(self as i32, n.to_raw(), k.to_raw(), &mut data, &mut scales) })?;
        Ok((data, scales))
    }

    /// Leaves the name out, so that an execution does not allocate for it.
    pub(crate) fn geometry(self) -> FormatInfo {
        FormatInfo::read(&self.query())
    }

    fn query(self) -> sys::shunt_format_info {
        filled(raw!(shunt_format_info), |info| unsafe { sys::shunt_format_query(self as i32, info) })
            .expect("libshunt is older than this crate")
    }
}

impl FormatInfo {
    pub(crate) fn blocks(&self, width: usize) -> usize {
        ceil_div(width, self.block_width)
    }

    /// The rows of scales of a weight matrix of `n` rows.
    pub(crate) fn scale_rows(&self, n: usize) -> usize {
        ceil_div(n, self.weight_block_rows)
    }

    pub(crate) fn code_kind(&self) -> Kind {
        Kind::of_bits(self.code_bits)
    }

    pub(crate) fn scale_kind(&self) -> Kind {
        Kind::of_bits(8 * self.scale_bytes.max(1))
    }
}

/// Returns 0 for a `unit` of 0, which is how a format says that it has no scales.
pub(crate) fn ceil_div(value: usize, unit: usize) -> usize {
    value.checked_div(unit).map_or(0, |whole| whole + usize::from(value % unit != 0))
}
