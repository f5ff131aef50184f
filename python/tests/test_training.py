"""Models reach a single process's losses."""

import contextlib
import json
import os
import subprocess
import sys

import machines
import programs
import pytest
import ranks
import torch
import torch.distributed as dist
import training
from torch.nn.parallel import DistributedDataParallel


def same_as(losses):
    assert losses[-1] < losses[0], "the model does not learn"
    return pytest.approx(losses, rel=1e-5)


def assert_reach_single(results, ways):
    losses = same_as(training.single())
    for result in results:
        assert result == {way.__name__: losses for way in ways}


def test_two_ranks():
    assert_reach_single(ranks.run_in_group(2, training.in_each_way, training.WAYS), training.WAYS)


def test_four_ranks():
    assert_reach_single(ranks.run_in_group(4, training.in_each_way, training.WAYS_OF_FOUR), training.WAYS_OF_FOUR)


# A window lies on one machine.
WAYS_BETWEEN_MACHINES = [way for way in training.WAYS_OF_FOUR if way is not training.ddp_in_a_window]


def test_two_machines_under_torchrun(tmp_path):
    with machines.two_machines() as both, contextlib.ExitStack() as stack:
        agents = []
        for node, machine in enumerate(both):
            place = ("--nnodes", 2, "--node-rank", node, "--nproc-per-node", 2, "--master-addr", both[0].host if node else "127.0.0.1")
            agents.append(stack.enter_context(programs.started([*machine.enter, *programs.torchrun(*place, __file__, tmp_path)])))
        for agent in agents:
            programs.output(agent)
    reports = [json.loads((tmp_path / str(rank)).read_text()) for rank in range(4)]
    assert_reach_single([report["losses"] for report in reports], WAYS_BETWEEN_MACHINES)
    for report in reports:
        shared, alone = report["accelerate"]
        assert shared == same_as(alone)
        (job,) = report["status"]["jobs"]
        assert job["name"].startswith("torch-")
        assert [rank["pid"] for rank in job["ranks"] if rank["answered"]] == [each["pid"] for each in reports]
        assert [key.rpartition("halyard/")[2] for key in report["keys"] if "halyard/" in key] == ["round"], "a secret may be left"


def under_torchrun(folder):
    dist.init_process_group("halyard")
    rank, size = dist.get_rank(), dist.get_world_size()
    report = {
        "pid": os.getpid(),
        "losses": training.in_each_way(rank, size, WAYS_BETWEEN_MACHINES),
        "accelerate": under_accelerate(rank, size),
        "status": json.loads(subprocess.check_output([programs.REPOSITORY / "bin/halyard", "status", "--json"])),
        "keys": dist.TCPStore(os.environ["MASTER_ADDR"], int(os.environ["MASTER_PORT"])).list_keys(),
    }
    with open(f"{folder}/{rank}", "w") as file:
        json.dump(report, file)
    dist.barrier()
    dist.destroy_process_group()


def llama_losses(prepare, backward):
    from transformers import LlamaConfig, LlamaForCausalLM

    torch.manual_seed(0)
    sizes = {"hidden_size": 32, "intermediate_size": 64, "num_hidden_layers": 2, "num_attention_heads": 4}
    model = LlamaForCausalLM(LlamaConfig(vocab_size=training.VOCABULARY, **sizes))
    model, optimizer, loader = prepare(model, training.optimizer_of(model), training.batches().flatten(0, 1))
    losses = []
    for tokens in loader:
        optimizer.zero_grad()
        loss = model(input_ids=tokens, labels=tokens).loss
        backward(loss)
        optimizer.step()
        losses.append(loss.detach())
    return torch.stack(losses)


def under_accelerate(rank, size):
    launcher = {"RANK": str(rank), "LOCAL_RANK": str(rank), "WORLD_SIZE": str(size), "LOCAL_WORLD_SIZE": str(size)}
    os.environ.update(launcher | dict(os.environ), HF_HUB_OFFLINE="1", OMP_NUM_THREADS="1")
    from accelerate import Accelerator

    def loader(samples, batch):
        return torch.utils.data.DataLoader(samples, batch_size=batch)

    accelerator = Accelerator(cpu=True)  # which takes the process group that exists
    assert (accelerator.num_processes, dist.get_backend()) == (size, "halyard")
    shared = llama_losses(lambda *parts: accelerator.prepare(*parts[:2], loader(parts[2], training.BATCH // size)), accelerator.backward)
    alone = llama_losses(lambda *parts: (*parts[:2], loader(parts[2], training.BATCH)), torch.Tensor.backward)
    return accelerator.gather(shared[None]).mean(0).tolist(), alone.tolist()


@pytest.mark.parametrize("size", [2, 4])
def test_transformers_under_accelerate(size):
    for shared, alone in ranks.run_in_group(size, under_accelerate):
        assert shared == same_as(alone)


def compiled(rank, size, cache):
    os.environ.update(TORCHINDUCTOR_CACHE_DIR=cache, TORCHINDUCTOR_COMPILE_THREADS="1")

    def total(tensor):
        dist.all_reduce(tensor)
        return tensor

    summed = torch.compile(total, fullgraph=True)(torch.arange(4.0) + rank)
    # Dynamo traces DDP alike whatever compiles the graphs, and Inductor would need the C++ compiler for each.
    model = torch.compile(DistributedDataParallel(training.transformer()), backend="aot_eager")
    losses = training.averaged(training.train(model, training.batches(rank, size)))
    assert torch._dynamo.utils.counters["aot_autograd"]["ok"] >= 2, "the model was not compiled"
    return summed.tolist(), losses


def test_torch_compile(tmp_path):
    for summed, losses in ranks.run_in_group(2, compiled, str(tmp_path)):
        assert summed == [1, 3, 5, 7]
        assert losses == same_as(training.single())


def resumed(rank, size, folder):
    """Trains half of the steps under FSDP, and the rest under DDP, from a checkpoint."""
    from torch.distributed import checkpoint
    from torch.distributed.checkpoint.state_dict import get_state_dict, set_state_dict

    first_half, second_half = training.batches(rank, size).chunk(2)
    model = training.sharded(training.transformer(), dist.init_device_mesh("cpu", (size,)))
    optimizer = training.optimizer_of(model)
    losses = training.train(model, first_half, optimizer)
    state = dict(zip(("model", "optimizer"), get_state_dict(model, optimizer), strict=True))
    checkpoint.save(state, checkpoint_id=f"{folder}/blocking")
    checkpoint.async_save(state, checkpoint_id=f"{folder}/background").result()

    runs = []
    for name in ("blocking", "background"):
        model = DistributedDataParallel(training.transformer(seed=7))
        optimizer = training.optimizer_of(model)
        state = dict(zip(("model", "optimizer"), get_state_dict(model, optimizer), strict=True))
        checkpoint.load(state, checkpoint_id=f"{folder}/{name}")
        set_state_dict(model, optimizer, model_state_dict=state["model"], optim_state_dict=state["optimizer"])
        runs.append(training.averaged(losses + training.train(model, second_half, optimizer)))
    return runs


def test_checkpoints(tmp_path):
    for runs in ranks.run_in_group(2, resumed, str(tmp_path)):
        assert runs == 2 * [same_as(training.single())]


if __name__ == "__main__":
    under_torchrun(sys.argv[1])
