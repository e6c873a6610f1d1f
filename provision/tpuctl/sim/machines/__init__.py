"""The VMs behind nodes and instances: power, metadata server and guest agent."""
