from managed_deepagents import define_schedule

schedule = define_schedule(cron="0 0 29 2 *", prompt="Take stock.", context={"plan": "paid"})
