"""What every runtime shares: metadata, pictures, geometry, suppression and results."""
