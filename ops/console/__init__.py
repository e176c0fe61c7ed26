"""What goes to standard error: logs, notes and progress bars.

May import: nothing of ours.
"""
