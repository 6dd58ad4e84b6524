"""A job that steps DeepSpeed's own schedulers."""


def rates(cases):
    import torch
    from deepspeed.runtime import lr_schedules

    found = []
    for kind, params in cases:
        optimizer = torch.optim.AdamW([torch.zeros(1, requires_grad=True)], lr=2e-3, betas=(0.875, 0.95))
        scheduler = getattr(lr_schedules, kind)(optimizer, **params)
        found.append([])
        for _ in range(14):
            found[-1] += [optimizer.param_groups[0]["lr"], *optimizer.param_groups[0]["betas"]]
            scheduler.step()
    return found
