-- uses: ledger
-- Finished jobs: marking them as read, deleting them, and the resend records that they leave.
--
-- A resend record is the digest of a deleted job, under its id, until the job would have expired.
-- Two lists, shared by all queues, order the records for eviction. Jobs with outliers have their
-- own list, because only their records prevent duplicate outliers, and they are usually few.

local RESEND_RECORD_BYTES, RESEND_RECORD_FRACTION = 320, 0.1
local MAX_RECORDS_PER_TRIM = 4096

local function is_read_account(account) return account and account:find('^read_results:') ~= nil end

-- Moves a finished job between the unread and the read results.
local function set_read_state(id, is_read)
  local key = KEY.job_prefix .. id
  local status, origin, depended_on, account, bytes =
    unpack(redis.call('HMGET', key, 'status', 'origin', 'depended_on', 'account', 'kept'))
  -- A dependent job reads the result through RQ, which doesn't mark it as read.
  if status ~= 'finished' or origin ~= QUEUE or depended_on or not account then return end
  if is_read_account(account) == is_read then return end

  local new_account = (is_read and 'read_results' or 'results') .. account:match(':%d+$')
  debit_account(KEY, account, tonumber(bytes))
  redis.call('HINCRBY', KEY.ledger, new_account, bytes)
  redis.call('HSET', key, 'account', new_account)
  if is_read then redis.call('ZADD', KEY.read_results, format_time(get_time()), id)
  else redis.call('ZREM', KEY.read_results, id) end
end

local function add_resend_record(keys, id, digest, has_outliers)
  local expiry_ms = redis.call('PEXPIRETIME', keys.job_prefix .. id)
  if expiry_ms < 0 then return end
  local record_key = keys.freed_prefix .. id
  redis.call('SET', record_key, digest, 'PXAT', format_int(expiry_ms))
  redis.call('RPUSH', has_outliers and KEY.flagged_records or KEY.unflagged_records,
    format_int(expiry_ms) .. ' ' .. record_key)
end

-- Deletes each finished job in `ids` for which `get_action(job)` returns 'delete', or 'record' to
-- leave a resend record. Returns the number deleted.
local function delete_results(queue_name, ids, get_action)
  local keys, deleted_count, debits = get_queue_keys(queue_name), 0, {}
  for _, id in ipairs(ids) do
    local key, job = keys.job_prefix .. id, {id = id}
    job.status, job.origin, job.digest, job.depended_on, job.account, job.bytes, job.flagged =
      unpack(redis.pcall('HMGET', key,
        'status', 'origin', 'digest', 'depended_on', 'account', 'kept', 'flagged'))
    local action = job.status == 'finished' and job.origin == queue_name and get_action(job)
    if action then
      if action == 'record' and job.digest then
        add_resend_record(keys, id, job.digest, job.flagged)
      end
      if job.account then debits[job.account] = (debits[job.account] or 0) + job.bytes end
      redis.call('DEL', key, keys.result_prefix .. id)
      redis.call('ZREM', keys.finished, id)
      if is_read_account(job.account) then redis.call('ZREM', keys.read_results, id) end
      deleted_count = deleted_count + 1
    end
  end
  for account, bytes in pairs(debits) do debit_account(keys, account, bytes) end
  return deleted_count
end

-- Deletes the results that were read first. Returns how many, and whether it advanced.
local function evict_read_results(queue_name, max_count)
  local key = get_queue_keys(queue_name).read_results
  local ids = redis.call('ZRANGE', key, 0, format_int(max_count - 1))
  if #ids == 0 then return 0, false end
  redis.call('ZREMRANGEBYRANK', key, 0, #ids - 1)
  -- An id may have expired and been submitted again since it was listed.
  return delete_results(queue_name, ids,
    function(job) return is_read_account(job.account) and 'record' end), true
end

local function count_resend_records()
  return redis.call('LLEN', KEY.flagged_records), redis.call('LLEN', KEY.unflagged_records)
end

local function pop_resend_record(list_key)
  local expiry_ms, record_key = redis.call('LPOP', list_key):match('^(%d+) (.*)$')
  -- A different expiry means that the job was resent since, and has a later entry.
  if redis.call('PEXPIRETIME', record_key) == tonumber(expiry_ms) then
    redis.call('DEL', record_key)
  end
end

-- Deletes the oldest records of the longer list, while all records exceed `max_bytes`.
local function trim_resend_records(max_bytes)
  local flagged_count, unflagged_count = count_resend_records()
  local excess_count = flagged_count + unflagged_count - math.floor(max_bytes / RESEND_RECORD_BYTES)
  for _ = 1, math.min(excess_count, MAX_RECORDS_PER_TRIM) do
    if flagged_count > unflagged_count then
      pop_resend_record(KEY.flagged_records)
      flagged_count = flagged_count - 1
    else
      pop_resend_record(KEY.unflagged_records)
      unflagged_count = unflagged_count - 1
    end
  end
end

local function remove_expired_record_entries(time)
  for _, list_key in ipairs({KEY.flagged_records, KEY.unflagged_records}) do
    for _ = 1, MAX_RECORDS_PER_TRIM do
      local entry = redis.call('LINDEX', list_key, 0)
      if not entry or tonumber(entry:match('^%d+')) > time * 1000 then break end
      redis.call('LPOP', list_key)
    end
  end
end
