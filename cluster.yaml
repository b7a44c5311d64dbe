# A Ray cluster on machines that you can reach by SSH, for `ray up cluster.yaml`.
# Fill in the addresses and the user. Every machine needs raynot installed, and the same shared
# folder for run folders. This file is checked against Ray's schema; it has not been launched.
cluster_name: raynot

provider:
  type: local
  head_ip: HEAD_ADDRESS
  worker_ips: [FIRST_WORKER_ADDRESS, SECOND_WORKER_ADDRESS]

auth:
  ssh_user: USER

min_workers: 2
max_workers: 2

# Make the token first, with `ray get-auth-token --generate`.
file_mounts:
  ~/.ray/auth_token: ~/.ray/auth_token

head_start_ray_commands:
  - ray stop
  - >-
    RAY_AUTH_MODE=token ray start --head --port=6379 --disable-usage-stats
    --dashboard-host=127.0.0.1 --autoscaling-config=~/ray_bootstrap_config.yaml

worker_start_ray_commands:
  - ray stop
  - RAY_AUTH_MODE=token ray start --address=$RAY_HEAD_IP:6379
