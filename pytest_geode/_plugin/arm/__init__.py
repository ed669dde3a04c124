"""An arm's process: a pytest run in the arm's checkout, which makes the audits that it is sent."""
