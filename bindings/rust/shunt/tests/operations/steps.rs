use shunt::*;

use crate::support::*;

#[test]
fn route_picks_the_best_logits() -> Result<()> {
    with_context(|context, stream| {
        let desc = RouteDesc { max_tokens: 2, num_experts: 4, top_k: 2, renormalize: true, ..Default::default() };
        let (route, logits) =
            (Route::new(context, &desc)?, context.upload(&[0.0f32, 3.0, 1.0, 3.0, 2.0, 0.0, 2.0, 1.0])?);
        let (mut ids, mut weights, mut workspace) =
            (context.zeros::<i32>(4)?, context.zeros::<f32>(4)?, route.workspace()?);
        stream.scope(|queue| {
            let (ids, weights) = (ids.view_mut(), weights.view_mut());
            let args = RouteArgs { num_tokens: 2, logits: logits.view(), ids, weights, ..Default::default() };
            route.execute(queue, &args, workspace.view_mut())
        })?;
        assert_eq!(ids.to_vec()?, [1, 3, 0, 2]);
        assert!(weights.to_vec()?.iter().all(|weight| (weight - 0.5).abs() < 1e-6));
        Ok(())
    })
}

#[test]
fn quantize_then_ragged_gemm_in_every_format() -> Result<()> {
    let (a, b) = (integers(5 * 160, 0), integers(2 * 24 * 160, 1));
    let expected = [product(&a[..2 * 160], &b[..24 * 160], 160), product(&a[2 * 160..], &b[24 * 160..], 160)].concat();
    let run = |format: Format, context: &Context, stream: &mut Stream| {
        let row_format = format.of_activations();
        let quantize =
            Quantize::new(context, &QuantizeDesc { max_rows: 5, width: 160, dtype: DType::F32, format: row_format })?;
        let desc =
            GemmDesc { max_rows: 5, n: 24, k: 160, num_groups: 2, format, c_dtype: DType::F32, ..Default::default() };
        let (gemm, host) = (Gemm::new(context, &desc)?, convert_weights(&b, 24, 160, format)?);
        assert!(gemm.config(5)?.tile_m > 0);
        let (data, scales) = (context.upload(&host.data)?, context.upload(&host.scales)?);
        let (a, offsets, tensor_scales) =
            (context.upload(&a)?, context.upload(&[0, 2, 5])?, context.upload(&host.tensor_scales)?);
        let (mut codes, mut row_scales) =
            (context.zeros::<u8>(5 * 320)?, context.zeros::<f32>(5 * row_format.blocks(160))?);
        let (mut c, mut workspace) = (context.zeros::<f32>(5 * 24)?, gemm.workspace()?);
        stream.scope(|queue| {
            let mut rows = Rows::bf16(codes.view_mut());
            let mut b = Weights { format, data: data.view(), scales: scales.view(), ..Default::default() };
            match format {
                Format::Fp8 => (rows.scales, rows.scale_block_stride) = (row_scales.view_mut().with_row_stride(2), 1),
                Format::Nvfp4 => b.tensor_scales = tensor_scales.view(),
                _ => {}
            }
            quantize.execute(queue, 5, a.view(), rows)?;
            let args = GemmArgs { a: rows.view(), b, c: c.view_mut(), offsets: offsets.view(), ..Default::default() };
            gemm.execute(queue, &args, workspace.view_mut())
        })?;
        // The codes are exact. FP8's tensor cores keep about 14 bits of a sum, which here stays under 512.
        for (given, expected) in c.to_vec()?.iter().zip(&expected) {
            assert!((given - expected).abs() <= 512.0 / 2048.0, "{format:?}: {given} is not {expected}");
        }
        Ok(())
    };
    let formats = [Format::Bf16, Format::Fp8, Format::Mxfp8, Format::Mxfp4, Format::Nvfp4];
    with_context(|context, stream| formats.into_iter().try_for_each(|format| run(format, context, stream)))
}

#[test]
fn general_gemm() -> Result<()> {
    with_context(|context, stream| {
        let desc = GemmDesc { num_groups: 1, layout: GemmLayout::General, c_dtype: DType::F32, ..Default::default() };
        let (gemm, a, b) = (Gemm::new(context, &desc)?, integers(3 * 16, 0), integers(8 * 16, 1));
        let (a_buffer, b_buffer, c) =
            (context.upload(&bf16(&a))?, context.upload(&bf16(&b))?, context.zeros::<f32>(24)?);
        let addresses = context.upload(&[a_buffer.as_ptr() as i64, b_buffer.as_ptr() as i64, c.as_ptr() as i64])?;
        let (problems, mut workspace) = (context.upload(&[3, 8, 16, 1])?, gemm.workspace()?);
        stream.scope(|queue| {
            let [a_pointers, b_pointers, c_pointers] = [0, 1, 2].map(|index| addresses.view().skip(index));
            let args =
                GeneralGemmArgs { problems: problems.view(), a_pointers, b_pointers, c_pointers, ..Default::default() };
            unsafe { gemm.execute_general(queue, &args, workspace.view_mut()) }
        })?;
        assert_eq!(c.to_vec()?, product(&a, &b, 16));
        Ok(())
    })
}

#[test]
fn format_info() {
    let fp8 = Format::Fp8.info();
    assert_eq!((fp8.name.as_str(), fp8.has_tensor_scale, fp8.activations), ("fp8", false, Format::Fp8));
    let sizes = [fp8.code_bits, fp8.width_multiple, fp8.scale_bytes, fp8.block_width, fp8.weight_block_rows];
    assert_eq!(sizes, [8, 16, 4, 128, 128]);
}

#[test]
fn only_a_fallback_has_a_reason() -> Result<()> {
    with_context(|chosen, _| {
        assert_eq!(chosen.info().fallback_reason.is_empty(), chosen.info().backend == Backend::Cuda);
        let asked = Context::new(&ContextDesc { backend: Backend::Cpu, ..Default::default() })?;
        assert_eq!(asked.info().fallback_reason, "");
        Ok(())
    })
}

#[test]
fn building_blocks() -> Result<()> {
    assert!(version() >= 10000 && device_count().is_ok());
    assert_eq!(RoleSplitDesc { hidden: 7168, block_size: 1024, n_trips: 0, flag: true }.query_thread(0)?.n_warps, 32);
    assert!(EpilogueInfo::of(DType::Bf16)?.stage_n > 0);
    let tiles = SchedulerDesc { tile_m: 128, tile_n: 128, tile_k: 128, num_stages: 2, grid: 1, ..Default::default() };
    let scheduler = SchedulerDesc { problems: vec![[200, 64, 256, 1]], ..tiles };
    assert_eq!(scheduler.count_tiles()?, 2);
    assert_eq!(scheduler.walk(0)?.map(|item| (item.m, item.k_tile_count)).collect::<Vec<_>>(), [(0, 2), (1, 2)]);
    Ok(())
}

#[test]
fn tensor_file_round_trip() -> Result<()> {
    let path = std::env::temp_dir().join(format!("données {}.safetensors", std::process::id()));
    write_tensor(&path, "x", &integers(6, 0), &[2, 3])?;
    let (read, as_other_type) = (read_tensor::<f32>(&path, "x"), read_tensor::<Bf16>(&path, "x"));
    std::fs::remove_file(&path).unwrap();
    assert_eq!(read?, (integers(6, 0), vec![2, 3]));
    assert_eq!(as_other_type.unwrap_err().message(), "x holds F32, not Bf16");
    Ok(())
}

#[test]
fn transposes_weights() -> Result<()> {
    with_context(|context, stream| {
        let (stored, mut turned) =
            (context.upload(&[1.0f32, 2.0, 9.0, 3.0, 4.0, 9.0, 5.0, 6.0])?, context.zeros::<f32>(6)?);
        let (codes, mut turned_codes) = (context.upload(&[0x21u8, 0x43, 0x65, 0x87])?, context.zeros::<u8>(4)?);
        stream.scope(|queue| {
            let output = turned.view_mut();
            assert!(queue.transpose(output, stored.view(), [2, 2, 2]).is_err());
            queue.transpose(output, stored.view().with_row_stride(3), [1, 3, 2])?;
            queue.transpose_four_bit(turned_codes.view_mut(), codes.view(), [1, 2, 4])
        })?;
        assert_eq!(turned.to_vec()?, [1.0, 3.0, 5.0, 2.0, 4.0, 6.0]);
        assert_eq!(turned_codes.to_vec()?, [0x51, 0x62, 0x73, 0x84]);
        Ok(())
    })
}

#[test]
fn packs_weights() -> Result<()> {
    with_context(|context, stream| {
        let format = Format::Mxfp4.info().w4a8;
        let stored: Vec<u8> = (0..=255).collect();
        let (mut codes, mut apart) = (context.upload(&stored)?, context.zeros::<u8>(256)?);
        stream.scope(|queue| queue.pack(apart.view_mut(), codes.view(), [1, 8, 64], format))?;
        stream.scope(|queue| {
            let codes = codes.view_mut();
            assert!(queue.pack_in_place(codes, [2, 8, 64], format).is_err());
            queue.pack_in_place(codes, [1, 8, 64], format)
        })?;
        assert_ne!(apart.to_vec()?, stored);
        assert_eq!(codes.to_vec()?, apart.to_vec()?);
        Ok(())
    })
}

#[test]
fn takes_the_portable_path() -> Result<()> {
    let options = ContextOptions::default().code_path(CodePath::Portable).shared_bytes(99 * 1024);
    let context = Context::with_options(&ContextDesc::default(), &options)?;
    assert_eq!((context.info().code_path, context.info().shared_bytes), (CodePath::Portable, 99 * 1024));
    Ok(())
}
