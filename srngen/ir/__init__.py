"""The one intermediate representation, and the way into it from a spec."""
