# A Ray cluster on AWS, for `ray up cluster.yaml`: a CPU head that also serves MLflow, and GPU
# workers that come and go. It is checked against Ray's schema, and has never been launched.
# docs/clusters.md says what to put in place of the values in CAPITALS.
cluster_name: raynot
max_workers: 8
idle_timeout_minutes: 5

provider:
  type: aws
  region: us-west-2
  # No public addresses: launch from inside the VPC, or over a VPN.
  use_internal_ips: true
  cache_stopped_nodes: false

auth:
  ssh_user: ubuntu

head_node_type: head
available_node_types:
  head:
    # It offers no CPU, so that training never competes with Ray's and MLflow's servers.
    resources: {CPU: 0}
    node_config:
      InstanceType: m7i.2xlarge
      # Your own group, since the one that Ray would make opens SSH to the world.
      SecurityGroupIds: [SECURITY_GROUP]
      SubnetIds: [PRIVATE_SUBNET]
      BlockDeviceMappings: [{DeviceName: /dev/sda1, Ebs: {VolumeSize: 200}}]
  gpu:
    min_workers: 0
    max_workers: 8
    resources: {CPU: 8, GPU: 1}
    node_config:
      InstanceType: g6.2xlarge
      InstanceMarketOptions: {MarketType: spot}
      SecurityGroupIds: [SECURITY_GROUP]
      SubnetIds: [PRIVATE_SUBNET]
      BlockDeviceMappings: [{DeviceName: /dev/sda1, Ebs: {VolumeSize: 200}}]

# Make the token first, with `ray get-auth-token --generate`, and launch from the clone.
file_mounts:
  ~/.ray/auth_token: ~/.ray/auth_token
  ~/raynot: .
rsync_exclude: ["**/.git", "**/.git/**"]
rsync_filter: [.gitignore]

setup_commands:
  - sudo apt-get update && sudo apt-get install -y g++ nfs-common
  - >-
    sudo mkdir -p /shared && (mountpoint -q /shared ||
    sudo mount -t nfs4 -o nfsvers=4.1,hard,noresvport EFS_ADDRESS:/ /shared) &&
    sudo chown ubuntu /shared
  - test -d ~/venv || (pip install uv && python3 -m uv venv --seed --python 3.12 ~/venv)
  - grep -q venv/bin ~/.bashrc || echo 'export PATH=~/venv/bin:$PATH' >> ~/.bashrc
  - ~/venv/bin/pip install ~/raynot
head_setup_commands:
  - ~/venv/bin/pip install boto3

head_start_ray_commands:
  - ray stop
  # On loopback: only a job's driver, which runs on the head, talks to MLflow. Its database is on
  # the head's own disk, since SQLite is not safe on NFS.
  - >-
    curl --silent --fail http://127.0.0.1:5000/health ||
    (MLFLOW_DISABLE_TELEMETRY=true MLFLOW_SERVER_ENABLE_JOB_EXECUTION=false
    setsid mlflow server --host 127.0.0.1 --port 5000 --workers 1
    --backend-store-uri sqlite:///$HOME/mlflow.db --artifacts-destination /shared/mlflow-artifacts
    > ~/mlflow.log 2>&1 < /dev/null &)
  - >-
    ulimit -n 65536; RAY_AUTH_MODE=token MLFLOW_TRACKING_URI=http://127.0.0.1:5000
    ray start --head --port=6379 --disable-usage-stats --dashboard-host=127.0.0.1
    --autoscaling-config=~/ray_bootstrap_config.yaml

worker_start_ray_commands:
  - ray stop
  - ulimit -n 65536; RAY_AUTH_MODE=token ray start --address=$RAY_HEAD_IP:6379
