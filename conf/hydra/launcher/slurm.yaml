# One Slurm job per run, requeued on preemption or at its time limit.
defaults:
  - submitit_slurm
  - _self_

name: uda_${experiment_name}
timeout_min: 720
cpus_per_task: 8
mem_gb: 32
gpus_per_node: 1
tasks_per_node: ${at_least_one:${.gpus_per_node}}
nodes: ${trainer.num_nodes}
signal_delay_s: 180
max_num_timeout: 20
additional_parameters: {requeue: true}
