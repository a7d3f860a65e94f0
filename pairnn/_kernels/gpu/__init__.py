"""The Triton back end. Triton is optional, so the modules that hold kernels are imported late.

A family of kernels has three parts. A module in this package imports Triton, and holds the kernels
with their launchers. They compute in float32, and start through `launch`:

    @triton.jit
    def _twice(x, y, count, BLOCK: tl.constexpr): ...

    def twice(x: Tensor) -> Tensor:
        y = torch.empty_like(x)
        launch(_twice, triton.cdiv(x.numel(), 1024), x, y, x.numel(), BLOCK=1024)
        return y

An operator, made by `dispatch.kernel`, imports that module in its body. An autograd Function calls
the operator, as `dispatch` shows, and is applied if `use_triton` agrees. Both passes make an
`attempt`, since a later call may need a variant of the kernel that does not compile:

    if use_triton("twice", x):
        with attempt():
            return Twice.apply(x)
    return formula(x)

Beside the public operation stand the family's trials: small calls that reach each of its kernels.

    @trials("twice")
    def _trials(sample: Sample) -> Iterator[Trial]:
        yield twice, sample(3, 5, 2)

At its first use on a device and dtype, a family runs its trials against the formulas, gradients
included. If one differs or fails, it warns once and stays off. tests/kernels/test_triton_compile.py
compiles what the trials launch for real GPUs, so a new family needs no entry there. `launches`
lists the kernels that a block starts.
"""

from .launching import attempt, launch, launches
from .trial import Sample, Trial, trials, use_triton

__all__ = ["Sample", "Trial", "attempt", "launch", "launches", "trials", "use_triton"]
