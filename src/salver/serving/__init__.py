"""The service, and the models it borrows."""
