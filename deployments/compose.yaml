# The whole stack on one machine. Its UIs are published on loopback only.
# docs/clusters.md says how to start it.
name: vpp

include:
  - path: compose.services.yaml
    project_directory: .. # so that a relative VPP_DATA starts at the repository's root
