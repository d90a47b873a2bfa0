# A server and its workers. See docs/deploying.md.

variable "program" { default = "/usr/bin/cuelight" }
variable "models" { default = "/srv/cuelight/models" }
variable "secrets" { default = "/etc/cuelight" } # It holds keys/, cert.pem, key.pem and tokens.
variable "workers" { default = 2 }

job "cuelight" {
  group "workers" {
    count = var.workers
    network {
      port "link" {}
    }
    # A worker that ends is replaced, on any node.
    restart {
      attempts = 0
      mode     = "fail"
    }
    reschedule {
      delay          = "5s"
      delay_function = "constant"
      unlimited      = true
    }
    task "worker" {
      driver       = "raw_exec"
      kill_signal  = "SIGTERM"
      kill_timeout = "30s"
      config {
        command = var.program
        args    = ["worker", "--listen=${NOMAD_ADDR_link}", "--threads=1", "--memory-cap=768M", "--keys=${var.secrets}/keys"]
      }
      service {
        name     = "cuelight-worker"
        provider = "nomad"
        port     = "link"
      }
      resources {
        cpu    = 500
        memory = 1024
      }
    }
  }

  group "server" {
    network {
      port "http" { static = 8000 }
      port "grpc" { static = 8001 }
    }
    task "server" {
      driver       = "raw_exec"
      kill_signal  = "SIGTERM"
      kill_timeout = "30s"
      config {
        command = var.program
        args = [
          "serve", var.models, "--listen=${NOMAD_ADDR_http}", "--grpc-listen=${NOMAD_ADDR_grpc}",
          "--tls-cert=${var.secrets}/cert.pem", "--tls-key=${var.secrets}/key.pem", "--token-file=${var.secrets}/tokens",
          "--keys=${var.secrets}/keys", "--placement=replicate", "--discover-file=${NOMAD_TASK_DIR}/workers",
        ]
      }
      template {
        data        = "{{ range nomadService \"cuelight-worker\" }}{{ .Address }}:{{ .Port }}\n{{ end }}"
        destination = "local/workers"
        change_mode = "noop"
      }
      service {
        name     = "cuelight"
        provider = "nomad"
        port     = "http"
      }
      resources {
        cpu    = 500
        memory = 2048
      }
    }
  }
}
