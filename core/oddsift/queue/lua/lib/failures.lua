-- uses: ledger

-- All RQ queues share one id namespace, so the registry shows whether the job is in this queue.
local function has_failed(id)
  return redis.call('ZSCORE', KEY.failed, id)
    and redis.pcall('HGET', KEY.job_prefix .. id, 'status') == 'failed'
end

-- Removes a failed job from the registry and the ledger, and deletes its failure.
local function clear_failure(id)
  local key = KEY.job_prefix .. id
  local account, bytes = unpack(redis.call('HMGET', key, 'account', 'kept'))
  debit_account(KEY, account, tonumber(bytes) or 0)
  redis.call('HDEL', key, 'account', 'kept')
  redis.call('DEL', KEY.result_prefix .. id)
  redis.call('ZREM', KEY.failed, id)
  redis.call('PERSIST', key .. KEY.dependents_suffix)
end
