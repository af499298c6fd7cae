# An AMI with the stack installed, built on a VM that has no GPU. See docs/guides/cloud.md.

packer {
  required_plugins {
    amazon = { source = "github.com/hashicorp/amazon", version = "~> 1" }
  }
}

source "amazon-ebs" "ubuntu" {
  ami_name      = "cudaup-{{timestamp}}"
  instance_type = "m6i.xlarge"
  ssh_username  = "ubuntu"

  source_ami_filter {
    owners      = ["099720109477"] # Canonical
    most_recent = true
    filters     = { name = "ubuntu/images/hvm-ssd-gp3/ubuntu-noble-24.04-amd64-server-*" }
  }

  launch_block_device_mappings {
    device_name           = "/dev/sda1"
    volume_size           = 60
    volume_type           = "gp3"
    delete_on_termination = true
  }
}

variable "wheel" {
  description = "cudaup's wheel, from `pip wheel --no-deps .` in its checkout."
  type        = string
}

variable "flags" {
  description = "For `cudaup apply`. --gpu names the GPU of the VMs that will run the image."
  type        = string
  default     = "--torch latest --gpu A10G"
}

variable "folder" {
  description = "A folder in which the flags' files are: a project, or a lock file."
  type        = string
  default     = null
}

build {
  sources = ["source.amazon-ebs.ubuntu"]

  provisioner "file" {
    source      = var.wheel
    destination = "/tmp/"
  }

  provisioner "shell" {
    inline = ["mkdir /tmp/cudaup-files"]
  }

  dynamic "provisioner" {
    labels   = ["file"]
    for_each = var.folder == null ? [] : [var.folder]
    content {
      source      = "${provisioner.value}/"
      destination = "/tmp/cudaup-files"
    }
  }

  provisioner "shell" {
    inline = [
      "cloud-init status --wait || true", # It may still be writing apt's sources.
      "sudo apt-get update -qq",
      "sudo apt-get install -qq -o DPkg::Lock::Timeout=600 python3-venv",
      "sudo python3 -m venv /opt/cudaup-command",
      "sudo /opt/cudaup-command/bin/pip install --quiet /tmp/cudaup-*.whl",
      "sudo ln -s /opt/cudaup-command/bin/cudaup /usr/local/bin/", # For `cudaup status` on the VMs.
      "cd /tmp/cudaup-files && sudo /usr/local/bin/cudaup apply -y ${var.flags}",
      "sudo rm -r /tmp/cudaup-files",
    ]
  }
}
