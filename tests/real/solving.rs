//! Whole environments from the real index, and the solver on many made-up ones.

use crate::{
    lab,
    support::{Exits, source::Source, universe::check_universes},
};

#[test]
#[ignore = "takes two minutes"]
fn install_lock_and_mirror_agree_on_many_more_indexes() {
    check_universes(8, 60);
}

#[test]
#[ignore = "asks the real index"]
fn a_server_steps_back_to_a_torch_that_the_driver_runs() {
    let lab = lab();
    let line = "resolve vllm --gpu sm90 --driver 570.133.07";
    lab.ok(line).says("is newer, and was passed over: it needs torch").says("+cu128");
}

#[test]
#[ignore = "downloads 3 GB"]
fn long_torchaudio_decides_which_torch_a_pascal_gets() {
    let lab = lab();
    lab.ok("install torch torchaudio==2.7.1 --gpu sm61 --driver 570 --python env --create");
    assert_eq!(lab.python("import torch, torchaudio; print(torch.__version__)"), "2.7.1+cu126");
    lab.pip("check");
}

#[test]
#[ignore = "downloads 5 GB"]
fn long_vllm_for_an_h100_with_an_older_driver() {
    let lab = lab();
    lab.ok("install vllm --gpu sm90 --driver 570.133.07 --python env --create");
    assert_eq!(lab.python("import torch, vllm; print(torch.version.cuda)"), "12.8");
    lab.pip("check");
    for gpu in ["sm80", "sm90"] {
        lab.ok(&format!("doctor env --gpu {gpu} --driver 570.133.07"));
    }
}

#[test]
#[ignore = "downloads 3 GB"]
fn long_a_training_stack_with_an_editable_project_and_an_extension() {
    let lab = lab();
    Source::new("mine", "1").requires("transformers").requires("torch").save(&lab, ".");
    lab.ok("install torch transformers accelerate datasets -e . --python env --create");
    lab.python("import accelerate, datasets, mine, torch, transformers");
    lab.pip("check");

    // It has only an sdist, whose build imports torch and links against it.
    lab.ok("install torchsort --python env");
    let ranks = "import torch, torchsort; \
        print(torchsort.soft_rank(torch.tensor([[8., 0., 5.]]), regularization_strength=0.01).round().tolist())";
    assert_eq!(lab.python(ranks), "[[3.0, 1.0, 2.0]]");
    lab.command("env/bin/pip").arg("check").exits(0);
}
