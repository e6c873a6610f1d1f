"""Google's APIs as plain values and our own errors. The only importer of Google's clients.

There are three ways to call Google, each with one purpose:

- **Google's client libraries** (google-cloud-tpu, -compute and -storage) create and delete TPUs
  and buckets, create the controller VM, and transfer files.
- **The discovery client** (`transport/discovery.py`) changes a project's setup, and creates and
  deletes what the libraries cannot: google-cloud-tpu has no field for flex-start, and
  google-cloud-compute takes seconds to import, which only the controller VM can wait for.
- **Plain JSON** (`transport/json_api.py`) serves every read, and the small writes of the quick
  commands: records, labels, secrets and SSH keys. Importing a client would double their time.

All three share `transport/`: one place builds sessions, one retries and translates errors, one
reads pages, and one reads operations. The clients' own retries, pagers and pollers are not used,
because they have no timeouts, poll slowly, or ignore the endpoint.
"""
