"""What every service stands on: settings, the app, authentication and calls between services."""
