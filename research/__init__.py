"""The demo, the federated simulator, the papers' experiments and the leak test. No service needs them."""
