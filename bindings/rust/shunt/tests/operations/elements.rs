use shunt::*;

use crate::support::*;

/// Checks every finite value of a 16-bit type, and the rounding at and beside every point halfway between two.
fn check_conversions(infinity: u16, widen: impl Fn(u16) -> f32, narrow: impl Fn(f32) -> u16) {
    for bits in 0..infinity {
        let value = widen(bits);
        assert_eq!((narrow(value), narrow(-value), widen(bits | 0x8000)), (bits, bits | 0x8000, -value));
        let step = if bits + 1 == infinity { value - widen(bits - 1) } else { widen(bits + 1) - value };
        let halfway = (value + step / 2.0).to_bits();
        let rounded = [halfway - 1, halfway, halfway + 1].map(|near| narrow(f32::from_bits(near)));
        assert_eq!(rounded, [bits, bits + bits % 2, bits + 1], "above {value}");
    }
    assert_eq!((widen(infinity), narrow(f32::INFINITY), narrow(f32::MAX)), (f32::INFINITY, infinity, infinity));
    assert!(widen(infinity + 1).is_nan() && widen(narrow(f32::from_bits(0x7f80_0001))).is_nan());
}

#[test]
fn sixteen_bit_floats_round_to_nearest_even() {
    assert_eq!(
        [1, 0x03ff, 0x3c00, 0x7bff].map(|bits| f32::from(F16(bits))),
        [0.5f32.powi(24), 1023.0 * 0.5f32.powi(24), 1.0, 65504.0]
    );
    assert_eq!(Bf16(0x3f80).to_f32(), 1.0);
    check_conversions(0x7c00, |bits| F16(bits).to_f32(), |value| F16::from_f32(value).0);
    check_conversions(0x7f80, |bits| Bf16(bits).to_f32(), |value| Bf16::from_f32(value).0);
}

#[test]
fn ids_may_be_unsigned_but_not_wider() -> Result<()> {
    with_context(|context, stream| {
        let route = Route::new(context, &RouteDesc { max_tokens: 1, num_experts: 4, top_k: 2, ..Default::default() })?;
        let (logits, mut weights) = (context.upload(&[0.0f32, 0.0, 1.0, 2.0])?, context.zeros::<f32>(2)?);
        let (mut ids, mut wide, mut workspace) =
            (context.zeros::<u32>(2)?, context.zeros::<i64>(2)?, route.workspace()?);
        stream.scope(|queue| {
            let (ids, weights, workspace) = (ids.view_mut(), weights.view_mut(), workspace.view_mut());
            let args = RouteArgs { num_tokens: 1, logits: logits.view(), ids, weights, ..Default::default() };
            let refused = route.execute(queue, &RouteArgs { ids: wide.view_mut(), ..args }, workspace).unwrap_err();
            assert_eq!(refused.message(), "ids holds I64; it must hold I32");
            route.execute(queue, &args, workspace)
        })?;
        assert_eq!(ids.to_vec()?, [3, 2]);
        Ok(())
    })
}
