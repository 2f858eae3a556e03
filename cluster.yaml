# An autoscaling cluster on AWS for Ray's launcher: a CPU head, and spot GPU workers from zero.
# Fill in the four REPLACE values, then run `ray up cluster.yaml` in this folder.
# docs/clusters.md has the steps, and says what has been tried.
cluster_name: masksweep
max_workers: 8
idle_timeout_minutes: 10

# `ray up` copies your ~/.ray/auth_token to every node.
auth_mode: token

provider:
  type: aws
  region: us-west-2
  cache_stopped_nodes: false

auth:
  ssh_user: ubuntu

head_node_type: head
available_node_types:
  head:
    resources: {CPU: 0}   # it runs the driver, and no trials
    node_config:
      InstanceType: m6i.xlarge
      # Without a group of your own, Ray makes one that opens SSH to the world. Yours should
      # admit all traffic from itself, and port 22 from your address alone.
      SecurityGroupIds: &group [sg-REPLACE]
      # A role that can write the run folder's bucket. The head's must also start instances.
      IamInstanceProfile: {Name: REPLACE-head-profile}
      ImageId: &image ami-REPLACE   # Ubuntu with NVIDIA driver 580 or later, such as a Deep Learning Base AMI
      BlockDeviceMappings:
        - {DeviceName: /dev/sda1, Ebs: {VolumeSize: 150}}
  gpu:
    min_workers: 0
    max_workers: 8
    resources: {CPU: 16, GPU: 1}
    node_config:
      InstanceType: g5.4xlarge
      InstanceMarketOptions: {MarketType: spot}
      SecurityGroupIds: *group
      IamInstanceProfile: {Name: REPLACE-worker-profile}
      ImageId: *image
      BlockDeviceMappings:
        - {DeviceName: /dev/sda1, Ebs: {VolumeSize: 200}}

file_mounts:
  ~/checkout/masksweep: ./masksweep
  ~/checkout/pyproject.toml: ./pyproject.toml
  ~/checkout/README.md: ./README.md
rsync_exclude: ["**/__pycache__"]

# These replace Ray's defaults, which install a nightly build. The exact Python and the date give
# a worker that starts next month the same environment as the head.
setup_commands:
  - test -d ~/env || (curl -LsSf https://astral.sh/uv/0.8.17/install.sh | sh && ~/.local/bin/uv venv --python 3.11.13 ~/env)
  - >-
    ~/.local/bin/uv pip install --python ~/env --exclude-newer 2027-01-01T00:00:00Z
    ~/checkout 'ray[tune,default]==2.61.0' boto3
  - grep -q env/bin/activate ~/.bashrc || echo 'source ~/env/bin/activate' >> ~/.bashrc
head_setup_commands: []
worker_setup_commands: []

# The dashboard listens on loopback. `ray dashboard cluster.yaml` reaches it through SSH.
head_start_ray_commands:
  - ray stop
  - >-
    ulimit -n 65536; RAY_USAGE_STATS_ENABLED=0 RAY_USAGE_STATS_REPORT_URL=disabled
    ray start --head --port=6379 --object-manager-port=8076 --dashboard-host=127.0.0.1
    --autoscaling-config=~/ray_bootstrap_config.yaml
worker_start_ray_commands:
  - ray stop
  - ulimit -n 65536; ray start --address=$RAY_HEAD_IP:6379 --object-manager-port=8076
