#!lua flags=allow-oom
-- uses: memory, results
-- Deletes finished jobs and their results. ARGV: pairs of an id and whether it can be resent,
-- in which case it leaves a resend record.

local ids, actions, has_records = {}, {}, false
for i = 1, #ARGV, 2 do
  local can_be_resent = ARGV[i + 1] == '1'
  ids[#ids + 1], actions[ARGV[i]] = ARGV[i], can_be_resent and 'record' or 'delete'
  has_records = has_records or can_be_resent
end
-- A job that others depend on is left to expire, as they may read its result.
delete_results(QUEUE, ids, function(job) return not job.depended_on and actions[job.id] end)
if has_records then trim_resend_records(RESEND_RECORD_FRACTION * read_memory().budget) end
