"""One small module a command. Heavy imports happen inside the command."""
