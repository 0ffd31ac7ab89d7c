#!lua flags=allow-oom
-- uses: eviction
-- One bounded step of `oddsift purge`. ARGV: the kind of data, and for unread results their ids.
-- Returns {the number deleted, whether another step may delete more}.

local kind, deleted_count, has_advanced = ARGV[1], 0, false
if kind == 'read_results' then
  deleted_count, has_advanced = evict_read_results(QUEUE, MAX_RESULTS_PER_STEP)
elseif kind == 'unread_results' then
  deleted_count = delete_results(QUEUE, {unpack(ARGV, 2)}, function() return 'record' end)
elseif kind == 'acknowledged_outliers' then
  deleted_count, has_advanced = evict_acknowledged_outliers(KEY, math.huge)
elseif kind == 'unread_outliers' and #list_consumer_groups(KEY) == 0 then
  deleted_count = drop_unread_outliers(KEY, math.huge)
  has_advanced = deleted_count > 0
end
trim_resend_records(RESEND_RECORD_FRACTION * read_memory().budget)
return {deleted_count, has_advanced and 1 or 0}
