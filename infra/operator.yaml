AWSTemplateFormatVersion: "2010-09-09"
Description: The IAM policy for whoever runs `tidemark --stack`. It does not allow deploying. See docs/security.md.

Parameters:
  StackName:
    Type: String
    Default: tidemark
    Description: The name of the Tidemark stack to operate.
  DatabasePrefix:
    Type: String
    Description: That stack's output of the same name.
  KmsKeyArn:
    Type: String
    Default: ""
    Description: That stack's parameter of the same name.
  TableBucketArn:
    Type: String
    Default: ""
    Description: That stack's output of the same name, if it has one.

Conditions:
  HasTableBucket: !Not [!Equals [!Ref TableBucketArn, ""]]
  HasKey: !Not [!Equals [!Ref KmsKeyArn, ""]]

Resources:
  Operator:
    Type: AWS::IAM::ManagedPolicy
    Properties:
      Description: !Sub Operates the Tidemark stack ${StackName}
      PolicyDocument:
        Version: "2012-10-17"
        Statement:
          - Effect: Allow
            Action: cloudformation:DescribeStacks
            Resource: !Sub arn:${AWS::Partition}:cloudformation:${AWS::Region}:${AWS::AccountId}:stack/${StackName}/*
          - Effect: Allow
            Action: ["s3:ListBucket", "s3:GetObject", "s3:PutObject", "s3:DeleteObject"]
            Resource:
              - !Sub arn:${AWS::Partition}:s3:::${DatabasePrefix}-${AWS::AccountId}-${AWS::Region}
              - !Sub arn:${AWS::Partition}:s3:::${DatabasePrefix}-${AWS::AccountId}-${AWS::Region}/*
          # CloudFormation ends the names of the table, the queues and the log group with random letters.
          - Effect: Allow
            Action: ["dynamodb:GetItem", "dynamodb:BatchGetItem", "dynamodb:Query", "dynamodb:PutItem", "dynamodb:DeleteItem"]
            Resource: !Sub arn:${AWS::Partition}:dynamodb:${AWS::Region}:${AWS::AccountId}:table/${StackName}-StateTable-*
          - Effect: Allow
            Action: sqs:SendMessage
            Resource: !Sub arn:${AWS::Partition}:sqs:${AWS::Region}:${AWS::AccountId}:${StackName}-*Queue-*
          - Effect: Allow
            Action: ["sqs:GetQueueAttributes", "sqs:ReceiveMessage", "sqs:ChangeMessageVisibility", "sqs:DeleteMessage"]
            Resource: !Sub arn:${AWS::Partition}:sqs:${AWS::Region}:${AWS::AccountId}:${StackName}-*DeadLetters-*
          - Effect: Allow
            Action: logs:FilterLogEvents
            Resource: !Sub arn:${AWS::Partition}:logs:${AWS::Region}:${AWS::AccountId}:log-group:${StackName}-Logs-*
          - Effect: Allow
            Action: ["glue:GetTable", "glue:CreateTable", "glue:UpdateTable", "glue:DeleteTable"]
            Resource:
              - !Sub arn:${AWS::Partition}:glue:${AWS::Region}:${AWS::AccountId}:catalog
              - !Sub arn:${AWS::Partition}:glue:${AWS::Region}:${AWS::AccountId}:database/${DatabasePrefix}_source
              - !Sub arn:${AWS::Partition}:glue:${AWS::Region}:${AWS::AccountId}:table/${DatabasePrefix}_source/*
              - !Sub arn:${AWS::Partition}:glue:${AWS::Region}:${AWS::AccountId}:database/${DatabasePrefix}_raw
              - !Sub arn:${AWS::Partition}:glue:${AWS::Region}:${AWS::AccountId}:table/${DatabasePrefix}_raw/*
              - !Sub arn:${AWS::Partition}:glue:${AWS::Region}:${AWS::AccountId}:database/${DatabasePrefix}_curated
              - !Sub arn:${AWS::Partition}:glue:${AWS::Region}:${AWS::AccountId}:table/${DatabasePrefix}_curated/*
          - Effect: Allow
            Action: ["glue:BatchCreatePartition", "glue:DeletePartition"]
            Resource:
              - !Sub arn:${AWS::Partition}:glue:${AWS::Region}:${AWS::AccountId}:catalog
              - !Sub arn:${AWS::Partition}:glue:${AWS::Region}:${AWS::AccountId}:database/${DatabasePrefix}_raw
              - !Sub arn:${AWS::Partition}:glue:${AWS::Region}:${AWS::AccountId}:table/${DatabasePrefix}_raw/*
          - Effect: Allow
            Action: events:PutEvents
            Resource: !Sub arn:${AWS::Partition}:events:${AWS::Region}:${AWS::AccountId}:event-bus/default
          - !If
            - HasTableBucket
            - Effect: Allow
              Action:
                - s3tables:GetTableBucket
                - s3tables:GetTableMetadataLocation
                - s3tables:UpdateTableMetadataLocation
                - s3tables:GetTableData
                - s3tables:PutTableData
                - s3tables:DeleteTable
              Resource: [!Ref TableBucketArn, !Sub "${TableBucketArn}/table/*"]
            - !Ref AWS::NoValue
          - !If
            - HasKey
            - {Effect: Allow, Action: ["kms:Decrypt", "kms:GenerateDataKey"], Resource: !Ref KmsKeyArn}
            - !Ref AWS::NoValue

Outputs:
  PolicyArn: {Value: !Ref Operator}
