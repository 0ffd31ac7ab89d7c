#!lua flags=allow-oom
-- uses: results
-- Marks the result of job ARGV[1] as read, which lets new work evict it.

set_read_state(ARGV[1], true)
