"""The stage that distills the final model into a single one."""
