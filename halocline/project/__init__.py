"""Making a new project: its files, the roles of its domains, and a detector and schedule to start from."""
