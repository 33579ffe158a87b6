use shunt::*;

use crate::support::*;

fn sum(a: &[f32], b: &[f32]) -> Vec<f32> {
    a.iter().zip(b).map(|(a, b)| a + b).collect()
}

#[test]
fn reduce_scatter_then_all_gather_is_the_sum() -> Result<()> {
    let gathered = on_two_ranks(|rank| {
        let (context, mesh) = (rank.context, Some(rank.mesh));
        let desc = ReduceScatterDesc { shape: vec![5, 7], dim: Some(-1), dtype: DType::F32, ..Default::default() };
        let scatter = ReduceScatter::new(context, mesh, &desc)?;
        let shape = scatter.output_shape(&desc.shape)?;
        let (mut x, mut part) = (rank.mesh.zeros::<f32>(35)?, context.zeros::<f32>(shape.iter().product())?);
        let (shard_lengths, topology) = (vec![4, 3], Topology::Ring);
        let desc = AllGatherDesc { shape, dim: 1, shard_lengths, element_bytes: 4, topology, ..Default::default() };
        let (gather, mut y) = (AllGather::new(context, mesh, &desc)?, context.zeros::<f32>(35)?);
        assert_eq!(gather.schedule()?.topology, topology);
        x.copy_from_slice(&integers(35, rank.index))?;
        rank.connect()?.scope(|queue| {
            let part = part.view_mut();
            scatter.execute(queue, &[5, 7], x.view(), part)?;
            gather.execute(queue, part.view(), y.view_mut())
        })?;
        y.to_vec()
    })?;
    assert_eq!(gathered, sum(&integers(35, 0), &integers(35, 1)).repeat(2));
    Ok(())
}

#[test]
fn collectives_work_in_place() -> Result<()> {
    let sums = on_two_ranks(|rank| {
        let (context, mesh, dtype) = (rank.context, Some(rank.mesh), DType::F32);
        let reduce = AllReduce::new(context, mesh, &AllReduceDesc { max_elements: 99, dtype, ..Default::default() })?;
        let scatter =
            ReduceScatter::new(context, mesh, &ReduceScatterDesc { shape: vec![40], dtype, ..Default::default() })?;
        let gather =
            AllGather::new(context, mesh, &AllGatherDesc { shape: vec![20], element_bytes: 4, ..Default::default() })?;
        let mut x = context.upload(&integers(40, rank.index))?;
        rank.connect()?.scope(|queue| {
            let whole = x.view_mut();
            let part = whole.skip(20 * rank.index);
            assert!(reduce.limit_tokens(queue, 1).is_err());
            reduce.execute(queue, 40, whole.view(), whole)?;
            scatter.execute(queue, &[40], whole.view(), part)?;
            gather.execute(queue, part.view(), whole)
        })?;
        x.to_vec()
    })?;
    let once = sum(&integers(40, 0), &integers(40, 1));
    assert_eq!(sums, sum(&once, &once).repeat(2));
    Ok(())
}

#[test]
fn gemm_reduce_scatter() -> Result<()> {
    let operands = |rank: usize| (integers(5 * 32, rank), integers(16 * 32, rank + 2));
    let rows = on_two_ranks(|rank| {
        let desc = GemmReduceScatterDesc { max_rows: 8, n: 16, k: 32, c_dtype: DType::F32, ..Default::default() };
        let (plan, (a, b)) = (GemmReduceScatter::new(rank.context, Some(rank.mesh), &desc)?, operands(rank.index));
        let (a, b) = (rank.context.upload(&bf16(&a))?, rank.context.upload(&bf16(&b))?);
        let mut y = rank.context.zeros::<f32>(plan.output_rows(5)? * 16)?;
        let mut stream = rank.connect()?;
        stream.scope(|queue| plan.execute(queue, 5, Rows::bf16(a.view()), Weights::bf16(b.view()), y.view_mut()))?;
        y.to_vec()
    })?;
    let [first, second] = [0, 1].map(operands).map(|(a, b)| product(&a, &b, 32));
    assert_eq!(rows, sum(&first, &second));
    Ok(())
}

#[test]
fn dispatch_in_halves_then_combine() -> Result<()> {
    let result = on_two_ranks(|rank| {
        let (context, mesh) = (rank.context, Some(rank.mesh));
        let desc = DispatchDesc { max_tokens: 2, hidden: 16, num_experts: 4, top_k: 2, ..Default::default() };
        let back =
            CombineDesc { max_tokens: 2, hidden: 16, num_slots: 4, top_k: 2, dtype: DType::F32, ..Default::default() };
        let (dispatch, combine) = (Dispatch::new(context, mesh, &desc)?, Combine::new(context, mesh, &back)?);
        let x = context.upload(&bf16(&integers(32, rank.index)))?;
        let (ids, shares) = (context.upload(&[0, 3, 2, -1])?, context.upload(&[1.0f32, 2.0, 3.0, 9.0])?);
        let (mut rows, mut y) = (context.zeros::<Bf16>(dispatch.capacity() * 16)?, context.zeros::<f32>(32)?);
        let mut offsets = context.zeros::<i32>(dispatch.local_slots()? + 1)?;
        let (mut origins, mut routes) = (context.zeros::<i32>(dispatch.capacity() * 3)?, context.zeros::<i32>(4)?);
        let mut workspace = dispatch.workspace()?;
        rank.connect()?.scope(|queue| {
            let ledger = Ledger { offsets: offsets.view_mut(), origins: origins.view_mut(), routes: routes.view_mut() };
            let (rows, workspace) = (Rows::bf16(rows.view_mut()), workspace.view_mut());
            let args =
                DispatchArgs { num_tokens: 2, input: x.view(), ids: ids.view(), rows, ledger, ..Default::default() };
            for phase in [Phase::Send, Phase::Receive] {
                unsafe { dispatch.execute_phase(queue, phase, &args, workspace) }?;
            }
            let (rows, weights, output) = (rows.data.view(), shares.view(), y.view_mut());
            combine.execute(queue, &CombineArgs { num_tokens: 2, rows, ledger, weights, output, phase: Phase::Both })
        })?;
        y.to_vec()
    })?;
    assert_eq!(result, [integers(32, 0), integers(32, 1)].concat().iter().map(|x| 3.0 * x).collect::<Vec<_>>());
    Ok(())
}

#[test]
fn one_thread_connects_and_aborts() -> Result<()> {
    let context = Context::new(&ContextDesc { backend: Backend::Cpu, ..Default::default() })?;
    let make =
        || [0, 1].map(|rank| Mesh::new(&context, &MeshDesc { rank, num_ranks: 2, ..Default::default() }).unwrap());
    let (local, by_ticket) = (make(), make());
    Mesh::connect_local(&local)?;
    unsafe { by_ticket[0].connect(&[by_ticket[0].export()?, by_ticket[1].export()?].concat()) }?;
    assert_eq!([local[1].desc()?.transport, by_ticket[0].desc()?.transport], [Transport::Peer; 2]);
    let peer = local[0].peer(1)?;
    assert_eq!((peer.transport, peer.fallback_reason.as_str()), (Transport::Peer, ""));
    assert_eq!(local[0].peer(2).unwrap_err().kind(), ErrorKind::InvalidArgument);
    local[0].abort()?;
    assert_eq!(local[0].poll().unwrap_err().kind(), ErrorKind::Aborted);
    Ok(())
}

#[test]
fn ranks_form_hosts() -> Result<()> {
    let context = Context::new(&ContextDesc { backend: Backend::Cpu, ..Default::default() })?;
    let mut hosts = MeshOptions::default();
    hosts.ranks_per_host = 2;
    let ranks = |rank| MeshDesc { rank, num_ranks: 4, ..Default::default() };
    let meshes = [0, 1, 2, 3].map(|rank| Mesh::with_options(&context, &ranks(rank), &hosts).unwrap());
    Mesh::connect_local(&meshes)?;
    assert_eq!((meshes[0].options()?.ranks_per_host, meshes[0].options()?.exchange_bytes), (2, 2 << 30));
    let (near, far) = (meshes[0].peer(1)?, meshes[0].peer(2)?);
    assert_eq!((near.transport, near.host, near.relayed_bytes), (Transport::Peer, 0, 0));
    assert_eq!((far.transport, far.host), (Transport::Nccl, 1));

    let desc = DispatchDesc { max_tokens: 2, hidden: 16, num_experts: 4, top_k: 2, ..Default::default() };
    let dispatch = Dispatch::new(&context, Some(&meshes[0]), &desc)?;
    assert_eq!(dispatch.sizes()?, Dispatch::query_sizes_on_hosts(&desc, &ranks(0), &hosts)?);
    assert_ne!(dispatch.sizes()?, Dispatch::query_sizes(&desc, Some(&ranks(0)))?);
    let mut stream = Stream::new(&context)?;
    stream.scope(|queue| dispatch.send_exact_sizes(queue, true))
}
