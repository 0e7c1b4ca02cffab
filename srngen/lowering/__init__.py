"""From a Recurrence and concrete sizes to a Program."""
