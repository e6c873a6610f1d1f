"""Saves files to the bucket and restores them.

`tree` scans, `index` finds what changed, `pins` preserves it, `uploader` sends it, and `folder`
joins those four. `snapshots` (a run's folders) and `homes` (`~/work`) both build on `folder`.
"""
